// Calls svmserve with a client made from proto/ alone, and prints one row's answer as JSON.
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [address, model, ...features] = process.argv.slice(2);
if (features.length === 0) {
  console.error("usage: node predict.js HOST:PORT MODEL FEATURE...");
  process.exit(2);
}
// Number("") is 0. As NaN, the server refuses it and names the column.
const values = features.map((text) => (text.trim() ? Number(text) : NaN));

const definition = protoLoader.loadSync("svmserve/v1/prediction.proto", {
  includeDirs: [fileURLToPath(new URL("../../proto", import.meta.url))],
  enums: String,
  longs: Number,
  defaults: true,
});
const { PredictionService } = grpc.loadPackageDefinition(definition).svmserve.v1;
const client = new PredictionService(address, grpc.credentials.createInsecure());
const call = (method, request) =>
  promisify(client[method]).call(client, request, { deadline: Date.now() + 10_000 });

try {
  const { model: info } = await call("GetModel", { model });
  const { models } = await call("ListModels", {});
  const { versions } = models.find(({ name }) => name === info.name);
  const answer = await call("Predict", { model, dense: { columnCount: values.length, values } });
  const summary = {
    model: `${answer.model}@${answer.version}`,
    state: versions.find(({ version }) => version === info.version)?.state,
    task: info.task,
    featureCount: info.featureCount,
    label: answer.labels[0],
    decision: answer.decisions[0],
    score: answer.scores[0],
    probability: answer.probabilities[0],
    value: answer.values[0],
  };
  console.log(JSON.stringify(summary));
} catch (error) {
  console.error(error.message); // Such as "5 NOT_FOUND: ...", with the cause and the cure.
  process.exitCode = 1;
} finally {
  client.close();
}
