"""A transport-neutral predictor behind thin gRPC and HTTP adapters."""
