"""Rows, answers and errors as protobuf messages, in both directions: the server and the client share them."""
