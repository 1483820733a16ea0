"""Compares a2a-aio with bare aiohttp and the official SDKs. Run `python -m benchmarks`."""
