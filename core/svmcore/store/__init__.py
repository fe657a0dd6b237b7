"""The model file format and the versioned repository."""
