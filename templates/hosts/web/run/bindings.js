// Which bytes a task binds. WebGPU forbids a dispatch to bind one buffer both to read and to write, or overlapping
// parts of it to write. A binding that would break that rule works on a copy of its arrays.
import { OFFSET_ALIGNMENT } from "./commands.js";
import { roundUp } from "./scalars.js";

/**
 * Returns a span for each binding, the values of the scalars that hold offsets, and the copies to make `before` and
 * `after` the dispatch. `arrayOf` gives the array for one of the kernel's names, and `spareBuffer` a slot's own buffer.
 */
export function arrange(kernel, task, arrayOf, spareBuffer) {
  const spans = [], offsets = [], before = [], after = [], writable = [];
  const writersFirst = task.bindings.toSorted((a, b) => b.written - a.written);
  for (const binding of writersFirst) {
    const arrays = binding.arrays.map(arrayOf), { buffer, offset, size } = arrays[0];
    let span = binding.offsets ? { buffer, offset: 0, size: buffer.size } : { buffer, offset, size };
    let places = arrays.map((array) => array.offset);
    if (writable.some((other) => other.buffer === buffer && (!binding.written || overlap(span, other)))) {
      let total = 0;
      places = arrays.map((array) => {
        const place = roundUp(total, OFFSET_ALIGNMENT);
        total = place + array.size;
        return place;
      });
      span = { buffer: spareBuffer(binding.slot, total), offset: 0, size: total };
      arrays.forEach((array, i) => {
        const copy = { buffer: span.buffer, offset: places[i], size: array.size };
        before.push([copy, array]);
        if (binding.written && kernel.arrays[binding.arrays[i]].written) after.push([array, copy]);
      });
    } else if (binding.written) {
      writable.push(span);
    }
    spans[binding.slot] = span;
    binding.offsets?.forEach((scalar, i) => offsets.push([scalar, places[i] / binding.word_bytes]));
  }
  return { spans, offsets, before, after };
}

const overlap = (a, b) => a.offset < b.offset + b.size && b.offset < a.offset + a.size;
