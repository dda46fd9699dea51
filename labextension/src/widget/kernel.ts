// The messages between a widget and its kernel. jupyter_mltrain/display/widget.py is the other end.
import type { AnyModel } from "@anywidget/types";
import type { Problem } from "../model";
import type { Patch } from "./patches";

export type Model = AnyModel<{ script_id: number; html: string; output_class: string }>;

export interface Request {
  what: string;
  /** The name of a trial or a step, if the request is about one. */
  part?: string;
  arguments?: object;
}

export interface Reply {
  reply_to: string;
  result?: unknown;
  problem?: Problem;
}

export type Message = Reply | { revision: number; patch: Patch } | { ended_by: Problem };

/** Sends a request to the kernel, and returns its reply. A kernel that has gone gives none. */
export function ask(model: Model, request: Request): Promise<Reply> {
  const id = Math.random().toString(36); // every page that shows the widget hears every reply
  return new Promise((resolve) => {
    const onMessage = (message: Message) => {
      if (!("reply_to" in message) || message.reply_to !== id) return;
      model.off("msg:custom", onMessage);
      resolve(message);
    };
    model.on("msg:custom", onMessage);
    model.send({ request: id, ...request });
  });
}
