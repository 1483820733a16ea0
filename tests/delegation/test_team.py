import pytest

from a2a_aio import UsageError
from a2a_aio.delegation import Team, Teams

URL = "http://127.0.0.1:1"


async def test_a_team_from_code_is_read_like_one_from_a_file():
    teams = Teams([Team(name="kitchen", url=URL, skills="soup", stream="no")])
    assert "(skills: soup)" in await teams.tool().describe()
    assert [team.stream for team in teams] == [False]


@pytest.mark.parametrize("secret", ["key_16C7e42F292c", "a3f9c2d47be01c55"])
def test_a_key_pasted_in_place_of_its_variable_is_not_shown(secret):
    with pytest.raises(UsageError, match=r"kitchen.*auth_token_env.*not set") as raised:
        Teams([Team(name="kitchen", url=URL, auth_token_env=secret)])
    assert secret not in str(raised.value)
