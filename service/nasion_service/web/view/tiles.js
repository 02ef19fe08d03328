// The samples on show, fetched in tiles of bounded size and kept for scrolling back.

import { bytes } from "../api.js";

const COLUMNS = 512;
const KEPT = 96;
const AT_ONCE = 2;
const RETRY_MS = 3000;
export const MOST_TILES = 32; // in one view

/** The layout is that of `tile` in views.py. */
function decode(buffer, rows, { start, stop, step }) {
  const touched = [...new Int32Array(buffer, 4, new Int32Array(buffer, 0, 1)[0])];
  const columns = Math.ceil((stop - start) / step);
  const values = new Float32Array(
    buffer,
    4 + 4 * touched.length,
    (rows + touched.length) * columns * 2,
  );
  const flags = new Uint8Array(buffer, values.byteOffset + values.byteLength);
  const part = (array, index, size) => array.subarray(index * size, (index + 1) * size);
  const repairs = new Map(touched.map((row, index) => [row, index]));
  const before = (row) => part(values, row, 2 * columns);
  return {
    start,
    step,
    columns,
    before,
    after: (row) => before(repairs.has(row) ? rows + repairs.get(row) : row),
    rebuilt: (row) => repairs.has(row) && part(flags, repairs.get(row), columns),
  };
}

export class Tiles {
  #kept = new Map();
  #loading = new Set();
  #wanted = [];
  #edition = 0;
  #closing = new AbortController();
  #completeStep = 1;
  #failedAt = -Infinity;

  constructor(url, outline, onLoad, onFault) {
    Object.assign(this, { url, outline, onLoad, onFault });
  }

  /** What there is of a view. Until a new zoom has arrived, the last one stands in for it. */
  view(start, stop, step) {
    const needed = this.#cover(start, stop, step);
    const reach = Math.min(stop - start, this.outline.longest_read);
    // The stalest first, or a job that outdates them quickly would keep the last from ever coming.
    const edition = ({ key }) => this.#kept.get(key)?.edition ?? -1;
    this.#wanted = [
      ...needed.toSorted((a, b) => edition(a) - edition(b)),
      ...this.#cover(start - reach, stop + reach, step),
    ];
    this.#load();
    const have = (places) => places.map(({ key }) => this.#kept.get(key)).filter(Boolean);
    const tiles = have(needed);
    const complete = tiles.length === needed.length;
    if (complete) this.#completeStep = step;
    const earlier = complete ? [] : have(this.#cover(start, stop, this.#completeStep));
    const extent = (some) => some.reduce((sum, tile) => sum + tile.columns * tile.step, 0);
    return {
      tiles: extent(earlier) > extent(tiles) ? earlier : tiles,
      complete,
      current: complete && tiles.every((tile) => tile.edition === this.#edition),
    };
  }

  /** The job has rebuilt more, or the server is back. The old tiles stay on show until the new ones come. */
  outdate() {
    this.#edition += 1;
    this.#failedAt = -Infinity;
  }

  close() {
    this.#wanted = [];
    this.#closing.abort();
  }

  #cover(first, last, step) {
    const { n_times: total, longest_read: longest } = this.outline;
    const size = step * Math.min(COLUMNS, Math.floor(longest / step));
    const places = [];
    for (
      let start = Math.max(0, Math.floor(first / size) * size);
      start < Math.min(last, total);
      start += size
    ) {
      places.push({ key: `${step} ${start}`, start, stop: Math.min(start + size, total), step });
    }
    return places;
  }

  #load() {
    if (performance.now() - this.#failedAt < RETRY_MS) return;
    for (const place of this.#wanted) {
      const missing = this.#kept.get(place.key)?.edition !== this.#edition;
      if (missing && !this.#loading.has(place.key) && this.#loading.size < AT_ONCE)
        this.#fetch(place);
    }
  }

  async #fetch({ key, ...place }) {
    const [edition, { signal }] = [this.#edition, this.#closing];
    this.#loading.add(key);
    try {
      const content = await bytes(`${this.url}&${new URLSearchParams(place)}`, { signal });
      const tile = decode(content, this.outline.channels.length, place);
      this.#kept.set(key, { ...tile, edition });
      for (const old of this.#kept.keys()) {
        const spare = this.#kept.size > KEPT && !this.#wanted.some((one) => one.key === old);
        if (spare) this.#kept.delete(old);
      }
      this.onLoad();
    } catch (error) {
      this.#failedAt = performance.now();
      if (!signal.aborted) this.onFault(error);
    }
    this.#loading.delete(key);
    this.#load();
  }
}
