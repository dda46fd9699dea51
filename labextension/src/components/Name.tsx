import type { Names } from "../names";

const CLIPPED = "overflow:hidden;text-overflow:ellipsis;white-space:pre;";

/** Shows a name on one line. Where room is short, it keeps the part that differs from `among`. */
export function Name(props: { text: string; among: Names; hasTitle?: boolean }) {
  const { text, among, hasTitle = true } = props;
  const [start, rest] = among.split(text);
  const leastStart = start ? "min(4ch, 30%)" : "0px";
  return (
    <span style="display:flex;min-width:0" title={hasTitle ? text : undefined}>
      <span style={CLIPPED}>{start}</span>
      <span style={`${CLIPPED}flex:none;max-width:calc(100% - ${leastStart})`}>{rest}</span>
    </span>
  );
}
