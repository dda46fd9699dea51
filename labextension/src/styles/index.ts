import artifacts from "./artifacts.css";
import curves from "./curves.css";
import elements from "./elements.css";
import job from "./job.css";
import pages from "./pages.css";
import parts from "./parts.css";
import pipeline from "./pipeline.css";
import runs from "./runs.css";
import search from "./search.css";
import sidebar from "./sidebar.css";
import status from "./status.css";
import table from "./table.css";
import theme from "./theme.css";

/** Every style sheet, with the general ones first. */
export const styles = [
  theme,
  elements,
  parts,
  status,
  job,
  curves,
  artifacts,
  table,
  search,
  pipeline,
  pages,
  runs,
  sidebar,
].join("\n");
