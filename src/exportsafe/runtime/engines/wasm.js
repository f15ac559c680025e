// Each line names a model to open, or holds a feed for it. A tensor is [type, dims, bytes in base64].
const { readFileSync } = require("node:fs");
const { dirname, join } = require("node:path");
const { createInterface } = require("node:readline");
const { Worker } = require("node:worker_threads");
const ort = require("onnxruntime-web");

const ARRAYS = {
  bool: Uint8Array, uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  float16: globalThis.Float16Array ?? Uint16Array, float32: Float32Array, float64: Float64Array,
};
let session;

async function open({ open: path, dataFiles }) {
  await session?.release();
  session = undefined;
  const externalData = dataFiles.map((name) => ({ path: name, data: readFileSync(join(dirname(path), name)) }));
  ort.env.wasm.numThreads = 1;
  session = await ort.InferenceSession.create(readFileSync(path), { executionProviders: ["wasm"], externalData });
  return null;
}

async function run({ feed: given }) {
  const feed = Object.entries(given).map(([name, [type, dims, text]]) => {
    const bytes = Uint8Array.from(Buffer.from(text, "base64"));
    return [name, new ort.Tensor(type, new ARRAYS[type](bytes.buffer), dims)];
  });
  const outputs = await session.run(Object.fromEntries(feed));
  return session.outputNames.map((name) => {
    const { type, dims, data } = outputs[name];
    return [type, dims, Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64")];
  });
}

// A graph that never ends blocks this thread, and must not outlive a parent that was killed.
new Worker(
  `setInterval(() => { try { process.kill(${process.ppid}, 0); } catch { process.kill(${process.pid}, "SIGKILL"); } }, 1000)`,
  { eval: true },
).unref();
console.log = console.error; // stdout is for the replies

(async () => {
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    const reply = await (request.feed ? run : open)(request).then(
      (result) => ({ result }),
      (error) => ({ error: String(error) }),
    );
    process.stdout.write(JSON.stringify(reply) + "\n");
  }
})();
