"""Compares a2a-aio with bare aiohttp and the official SDKs. Run `python -m benchmarks`."""

import os

# Before the official SDK is imported, here or in a probe: it traces by default, which slows it.
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
