version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  ignore_only:
    # The Open Inference Protocol fixes its package's name.
    PACKAGE_VERSION_SUFFIX:
      - inference/inference.proto
breaking:
  use:
    - FILE
