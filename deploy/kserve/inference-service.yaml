apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: tumours
spec:
  predictor:
    model:
      modelFormat: {name: svmserve}
      protocolVersion: v2
      # Keep the last slash: KServe fetches by prefix, so without it versions 10 to 19 would come too.
      storageUri: s3://BUCKET/models/tumours/1/
      # For gRPC in place of REST:
      # ports: [{name: h2c, containerPort: 8081}]
