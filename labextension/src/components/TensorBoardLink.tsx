import type { Backend } from "../backend";

/** Opens TensorBoard on the run's curves, where there is a server to start it. */
export function TensorBoardLink({ backend }: { backend: Backend | null }) {
  if (!backend?.tensorboardUrl) return null;
  return (
    <a class="mlt-link" href={backend.tensorboardUrl} target="_blank" rel="noopener">
      TensorBoard
    </a>
  );
}
