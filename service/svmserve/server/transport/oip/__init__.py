"""The Open Inference Protocol (KServe v2), as adapters on the predictor."""
