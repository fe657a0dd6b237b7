"""The ways in: gRPC, HTTP and the Open Inference Protocol, and who may use them."""
