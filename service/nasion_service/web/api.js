// Requests to the service. The token travels in a header, so links and EventSource cannot serve.

import { $, ask, element } from "./dom.js";

const GATEWAY_FAULTS = [502, 503, 504];
let asking = null;
let declined = false;

/** Fires "back" when the server answers again. While it does not, a banner says why. */
export const connection = new EventTarget();
export const isCutOff = () => !($("offline").hidden && $("locked").hidden);

function cutOff(banner) {
  for (const id of ["offline", "locked"]) $(id).hidden = id !== banner;
  return Object.assign(new Error("The request did not get through."), { cutOff: true });
}

function answered() {
  if (!isCutOff()) return;
  $("offline").hidden = $("locked").hidden = true;
  connection.dispatchEvent(new Event("back"));
}

export const hasToken = () => Boolean(sessionStorage.getItem("token"));
export const mayAsk = () => !declined;
const authorization = () =>
  hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : {};

/** Resolve to whether a token was given. Callers at the same time share one dialog. */
export function askForToken(refused = false) {
  $("token-fault").hidden = !refused;
  asking ??= ask($("token-dialog")).then((answer) => {
    if (answer) sessionStorage.setItem("token", $("token").value.trim());
    $("token").value = "";
    asking = null;
    declined &&= !answer;
    return Boolean(answer);
  });
  return asking;
}

/** Resolve to the response of `send`, or reject with the reason why there is no good one. */
async function exchange(send, signal) {
  for (;;) {
    const response = await send(authorization()).catch((error) => {
      throw signal?.aborted ? error : cutOff("offline");
    });
    if (response.status === 401) {
      declined ||= !(await askForToken(hasToken()));
      if (declined) throw cutOff("locked");
      continue;
    }
    const { ok, status } = response;
    const problem = ok ? null : await response.json().catch(() => null);
    if (GATEWAY_FAULTS.includes(status) && !problem?.detail) throw cutOff("offline");
    answered();
    if (ok) return response;
    const message = problem?.detail ?? `The server answered with status ${status}.`;
    throw Object.assign(new Error(message), { status });
  }
}

function request(url, { headers, ...options } = {}) {
  const send = (token) => fetch(url, { ...options, headers: { ...headers, ...token } });
  return exchange(send, options.signal);
}

/** The connection can also break between a response's headers and its end. */
const bodyAs = (kind) => async (url, options) =>
  (await request(url, options))[kind]().catch((error) => {
    throw options?.signal?.aborted ? error : cutOff("offline");
  });
export const json = bodyAs("json");
export const bytes = bodyAs("arrayBuffer");
export const blob = bodyAs("blob");

/** Remove what `url` names. It is no fault if that is gone already. */
export const erase = (url) =>
  request(url, { method: "DELETE" }).catch((error) => {
    if (error.status !== 404) throw error;
  });

/** A field whose value is an array is sent once for each item. */
function form(fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields))
    for (const item of [value].flat()) body.append(name, item);
  return body;
}

export const post = (url, fields, headers) =>
  json(url, { method: "POST", body: form(fields), headers });

export const withJson = (method, value) => ({
  method,
  body: JSON.stringify(value),
  headers: { "Content-Type": "application/json" },
});
export const sendJson = (method, url, value, signal) =>
  json(url, { ...withJson(method, value), signal });

/** Have the server sort a Map of each folder's files into the `Group`s of grouping.py. */
export async function groups(folders, waiting = []) {
  const named = (files) => new Map(files.map((file) => [file.name, file]));
  const files = new Map([...folders].map(([folder, own]) => [folder, named(own)]));
  const dropped = [...files].map(([folder, own]) => ({ folder, files: [...own.keys()] }));
  const found = await sendJson("POST", "/ui/groups", { dropped, waiting });
  return found.map((one) => ({
    ...one,
    files: one.files.map((name) => files.get(one.folder).get(name)),
  }));
}

/** Unlike fetch, XMLHttpRequest tells how far an upload has got. */
export async function upload(files, onProgress, signal) {
  const send = (token) =>
    new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const sending = new XMLHttpRequest();
      sending.open("POST", "/uploads");
      for (const header of Object.entries(token)) sending.setRequestHeader(...header);
      sending.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
      sending.onload = () => resolve(new Response(sending.response, { status: sending.status }));
      sending.onerror = sending.onabort = () => reject(signal.reason);
      signal.onabort = () => sending.abort();
      // A file from a chosen folder would otherwise be sent under its whole path.
      sending.send(form({ file: files.map((file) => new File([file], file.name)) }));
    });
  return (await exchange(send, signal)).json();
}

/** Call `onEvent` with each server-sent event, until the stream ends. */
export async function listen(url, onEvent, signal) {
  const response = await request(url, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let pending = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (pending + chunk.value).split("\n");
    pending = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) onEvent(JSON.parse(line.slice(5)));
  }
}

/** With no token, the browser streams the file to disk itself once we know that it exists. */
export async function download(url) {
  const response = await request(url, { headers: hasToken() ? {} : { Range: "bytes=0-0" } });
  const disposition = response.headers.get("content-disposition");
  const [, encoded, plain] = disposition.match(/filename\*=utf-8''(.+)|filename="(.+)"/);
  const content = await response.blob().catch(() => Promise.reject(cutOff("offline")));
  save(hasToken() ? content : url, plain ?? decodeURIComponent(encoded));
}

/** Give the user a Blob, or what an address holds, as a file. */
export function save(content, name) {
  const href = content instanceof Blob ? URL.createObjectURL(content) : content;
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
