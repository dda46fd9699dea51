import artifacts from "./artifacts.css";
import elements from "./elements.css";
import job from "./job.css";
import pages from "./pages.css";
import parts from "./parts.css";
import pipeline from "./pipeline.css";
import search from "./search.css";
import sidebar from "./sidebar.css";
import status from "./status.css";
import theme from "./theme.css";

/** Every style sheet, with the general ones first. */
export const styles = [
  theme,
  elements,
  parts,
  status,
  job,
  artifacts,
  search,
  pipeline,
  pages,
  sidebar,
].join("\n");
