// node run_policy.cjs POLICY OBSERVATION_AS_JSON
const ort = require("onnxruntime-web");

ort.env.wasm.numThreads = 1;
ort.InferenceSession.create(require("fs").readFileSync(process.argv[2])).then(async (session) => {
  const observation = new ort.Tensor("float32", JSON.parse(process.argv[3]), [1, 92]);
  const { action } = await session.run({ observation });
  console.log(JSON.stringify([...action.data]));
});
