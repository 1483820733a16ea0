from pathlib import Path

import pytest

from a2a_aio import Caller, UsageError
from a2a_aio.delegation import Team, Teams
from tests.auth.tokens import Endpoint

CLEAN = """\
teams:
  entries:
    - name: kitchen
      url: "http://127.0.0.1:18793"
      rpc_path: "/a2a"
      timeout: 600.0
"""
KITCHEN = Team(name="kitchen", url="http://127.0.0.1:18793", rpc_path="/a2a", timeout=600)


def load(text, encoding="utf-8", newline="\n"):
    Path("teams.yaml").write_text(text, encoding, newline=newline)
    return Teams.from_yaml("teams.yaml")


@pytest.mark.parametrize(
    ("text", "saved"),
    [
        (CLEAN, {"encoding": "utf-8-sig", "newline": "\r\n"}),
        (CLEAN, {"encoding": "utf-16"}),
        (CLEAN.replace("600.0", '" 600"'), {}),
        (CLEAN + "      description:\n      skills: ~\n", {}),
        (f"model: !env MODEL\n{CLEAN}port: 1\n", {}),
        (f"a: 1\n---\n{CLEAN}", {}),
        ("slow: &slow {timeout: 600}\n" + CLEAN.replace("timeout: 600.0", "<<: *slow"), {}),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text, saved):
    assert list(load(text, **saved)) == [KITCHEN]


def test_values_keep_their_meaning():
    [team] = load("teams: {entries: [{name: no, url: 'http://a', stream: no, skills: 1.10}]}")
    assert (team.name, team.stream, team.skills, team.timeout) == ("no", False, ["1.10"], 120)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("timeout", "timout"), "line 3, team 'kitchen'.*`timout`.*`timeout`"),
        (CLEAN + CLEAN.split("\n", 2)[2], "line 7, team 'kitchen'.*same name"),
        (CLEAN + "      auth_token_env: NOT_SET\n", "team 'kitchen'.*NOT_SET is not set"),
        (CLEAN + "      client_id: lead\n", "team 'kitchen'.*client_secret_env"),
        (CLEAN + "      name: bar\n", "line 7 repeats the key `name`"),
        (CLEAN.replace("600.0", "10m"), "team 'kitchen'.*timeout"),
        (CLEAN.replace("600.0", "0"), "team 'kitchen'.*timeout"),
        (CLEAN.replace("http://", ""), "team 'kitchen'.*http://"),
        (CLEAN.replace("entries", "entrys"), "`entrys`.*`entries`"),
        (CLEAN.replace("- name", "  name"), "must be a list"),
        (CLEAN.replace("      rpc", "\trpc"), "line 5"),
        ("", "`teams`"),
    ],
)
def test_a_mistake_names_the_file_and_the_place(text, cause):
    with pytest.raises(UsageError, match=rf"^teams\.yaml.*{cause}"):
        load(text)


async def test_secrets_come_from_the_environment(serve, monkeypatch):
    async def by_header(request):
        return Caller(request.headers["Authorization"])

    async def who(ctx):
        return ctx.caller.subject

    url = await serve(who, auth=by_header)
    tokens = await Endpoint({"access_token": "fetched"}).start(serve, "/token")
    for name in ("TOKEN", "ID", "SECRET"):
        monkeypatch.setenv(name, "given\n")
    async with load(f"""
        teams:
          entries:
            - {{name: a, url: "{url}/", auth_token_env: TOKEN}}
            - name: b
              url: {url}
              client_id_env: ID
              client_secret_env: SECRET
              token_url: {tokens.url}
    """) as teams:
        texts = [(await teams.delegate_to_team(name, "hi")).text for name in "ab"]
    assert texts == ["Bearer given", "Bearer fetched"]
