"""Liveness and readiness routes, for whatever decides where traffic goes. They need no auth."""

from aiohttp import hdrs, web

from .agent import HttpAgent


def health_routes(agent: HttpAgent, base: str) -> list[web.RouteDef]:
    async def health(request: web.Request) -> web.Response:
        return _answer(None)

    async def ready(request: web.Request) -> web.Response:
        engine = agent.handler.running_engine
        return _answer(engine.why_not_ready() if engine else "the server is not running")

    return [web.get(base + "/health", health), web.get(base + "/ready", ready)]


def _answer(problem: str | None) -> web.Response:
    body = {"status": "unavailable", "reason": problem} if problem else {"status": "ok"}
    headers = {hdrs.CACHE_CONTROL: "no-store"}
    return web.json_response(body, status=503 if problem else 200, headers=headers)
