"""The bindings of A2A, each behind the `Transport` interface. Only these know HTTP."""
