// Bundles the scripts that the Python package serves, and the entry point of the Lab extension.
import { readFile, writeFile } from "node:fs/promises";
import { build } from "esbuild";

const STATIC = "../jupyter_mltrain/static";
const BUNDLED = ["preact", "plotly.js-cartesian-dist-min"];
const common = {
  bundle: true,
  format: "esm",
  target: "es2022",
  define: { global: "globalThis" },
  loader: { ".css": "text" },
};

await build({
  ...common,
  entryPoints: {
    widget: "src/widget.tsx",
    "widget-loader": "src/widget/loader.ts",
    report: "src/report.tsx",
  },
  outdir: STATIC,
  minify: true,
});
await build({
  ...common,
  entryPoints: ["src/plotly.js"],
  outdir: STATIC,
  minify: true,
  banner: { js: "//# allFunctionsCalledOnLoad" }, // Chromium then compiles it off the main thread
});
// Not minified here: that would drop a comment which Lab's own bundler needs.
await build({
  ...common,
  entryPoints: ["src/lab/index.ts"],
  outfile: "lib/index.js",
  external: ["@jupyterlab/*", "@lumino/*"],
});

const notices = BUNDLED.map(
  async (name) => `${name}\n\n${await readFile(`node_modules/${name}/LICENSE`, "utf8")}`,
);
await writeFile(`${STATIC}/NOTICES.txt`, (await Promise.all(notices)).join("\n\n"));
