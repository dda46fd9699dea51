import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Note } from "../parts";

const MOST_BLOCKED = 3;
const LONGEST_ADDRESS = 2000;

// With this, and no `allow-same-origin`, its scripts can reach neither Jupyter nor the network.
const POLICY =
  "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; " +
  "img-src data:; font-src data:";
// Tells us what the policy has blocked, and of links that would replace the page in its frame.
const REPORTER = `
addEventListener("securitypolicyviolation", ({ blockedURI, effectiveDirective }) =>
  parent.postMessage({ blocked: blockedURI, kind: effectiveDirective }, "*"));
addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href]")?.getAttribute("href").trim();
  if (link === undefined || event.defaultPrevented || /^(#|javascript:)/i.test(link)) return;
  event.preventDefault();
  parent.postMessage({ link }, "*");
});`;
// Without a base of its own, a link to `#end` would lead to Jupyter's address.
const HEAD =
  `<!doctype html><meta http-equiv="Content-Security-Policy" content="${POLICY}">` +
  `<base href="about:srcdoc" target="_self"><script>${REPORTER}</script>`;

interface Blocked {
  address: string;
  isScript: boolean;
}

/** Shows users' HTML in a sandbox, and says what that has kept it from doing. */
export function Html({ name, html }: { name: string; html: string }) {
  const frame = useRef<HTMLIFrameElement>(null);
  const [blocked, setBlocked] = useState<Blocked[]>([]);
  const [link, setLink] = useState<string | null>(null);

  useLayoutEffect(() => {
    setBlocked([]);
    // The page's own scripts can send anything, so what comes is only ever shown as text.
    const text = (value: unknown) => String(value).slice(0, LONGEST_ADDRESS);
    const onMessage = ({ source, data }: MessageEvent<Record<string, unknown> | null>) => {
      if (source !== frame.current?.contentWindow) return;
      if (typeof data?.link === "string") setLink(text(data.link));
      if (typeof data?.blocked !== "string") return;
      const added = { address: text(data.blocked), isScript: text(data.kind).startsWith("script") };
      setBlocked((before) =>
        [...before.filter(({ address }) => address !== added.address), added]
          .sort((a, b) => Number(b.isScript) - Number(a.isScript))
          .slice(0, MOST_BLOCKED),
      );
    };
    window.addEventListener("message", onMessage);
    return () => window.removeEventListener("message", onMessage);
  }, [html]);

  return (
    <>
      {blocked.length > 0 && <BlockedNote blocked={blocked} />}
      <iframe ref={frame} title={name} sandbox="allow-scripts" srcdoc={HEAD + html} />
      {link !== null && <LinkNote link={link} />}
    </>
  );
}

function BlockedNote({ blocked }: { blocked: Blocked[] }) {
  const what = blocked[0]!.isScript ? "A script was blocked" : "Something was blocked";
  const shorten = (address: string) => address.replaceAll("`", "").slice(0, 100) || "a file";
  const addresses = blocked.map(({ address }) => `\`${shorten(address)}\``).join(", ");
  const message = `${what}, so parts of this page may be empty: ${addresses}.`;
  const hint =
    "HTML is shown without a network, and may not use `eval`. Put its scripts and images in the " +
    "page itself, as plotly's `to_html(include_plotlyjs=True)` does, or download it.";
  return <Note problem={{ code: "", message, hint }} />;
}

function LinkNote({ link }: { link: string }) {
  return (
    <p class="mlt-muted mlt-outside-link" role="status">
      {/^https?:\/\//i.test(link) ? (
        <>
          That link leaves this page. Open it in a new tab:{" "}
          <a class="mlt-link" href={link} target="_blank" rel="noopener noreferrer">
            {link}
          </a>
        </>
      ) : (
        <>
          That link leads to <code>{link}</code>, which is not part of this artifact.
        </>
      )}
    </p>
  );
}
