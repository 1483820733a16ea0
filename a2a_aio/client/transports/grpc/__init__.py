"""The gRPC binding of 1.0 (10). It needs the extra `grpc`."""
