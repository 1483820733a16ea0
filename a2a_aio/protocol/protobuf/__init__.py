"""The data model as Protocol Buffers, for the gRPC binding (10). It needs the extra `grpc`."""
