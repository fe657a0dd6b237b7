"""svmserve's own gRPC service."""
