// Requests to the service. The token travels in a header, so links and EventSource cannot serve.

import { $, ask, element } from "./dom.js";

const NO_ANSWER = "The server does not answer. Is nasion serve still running?";
let asking = null;

export const hasToken = () => Boolean(sessionStorage.getItem("token"));
const authorization = () =>
  hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : {};

/** Resolve to whether a token was given. Callers at the same time share one dialog. */
export function askForToken(refused = false) {
  $("token-fault").hidden = !refused;
  asking ??= ask($("token-dialog")).then((answer) => {
    if (answer) sessionStorage.setItem("token", $("token").value.trim());
    $("token").value = "";
    asking = null;
    return Boolean(answer);
  });
  return asking;
}

function refusal(status, body) {
  const error = new Error(body?.detail ?? `The server answered with status ${status}.`);
  return Object.assign(error, { status });
}

export async function request(url, { headers, ...options } = {}) {
  for (;;) {
    const response = await fetch(url, {
      ...options,
      headers: { ...headers, ...authorization() },
    }).catch(() => Promise.reject(new Error(NO_ANSWER)));
    if (response.ok) return response;
    if (response.status !== 401 || !(await askForToken(hasToken()))) {
      throw refusal(response.status, await response.json().catch(() => null));
    }
  }
}

export const json = async (url, options) => (await request(url, options)).json();

export function post(url, fields) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  return json(url, { method: "POST", body });
}

/** Unlike fetch, XMLHttpRequest tells how far an upload has got. */
export function upload(files, onProgress, signal) {
  const body = new FormData();
  for (const file of files) body.append("file", file, file.name);
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.open("POST", "/uploads");
    sending.responseType = "json";
    for (const header of Object.entries(authorization())) sending.setRequestHeader(...header);
    sending.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    sending.onload = () =>
      sending.status === 201
        ? resolve(sending.response)
        : reject(refusal(sending.status, sending.response));
    sending.onerror = sending.onabort = () => reject(new Error(NO_ANSWER));
    signal.onabort = () => sending.abort();
    sending.send(body);
  });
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
  const content = await response.blob();
  const href = hasToken() ? URL.createObjectURL(content) : url;
  element("a", { href, download: plain ?? decodeURIComponent(encoded) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
