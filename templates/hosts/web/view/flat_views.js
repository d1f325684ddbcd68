// The views of ti.GUI and of a window's canvas. Each takes the picture being declared and the call's arguments, and
// adds what the painter is to do.
import { vector } from "./sources.js";

const WHITE = 0xffffff;
const GREY = [0.5, 0.5, 0.5];

export const FLAT_VIEWS = {
  "gui.clear"(picture, { color }) {
    const colour = color === undefined ? picture.background[0] : unpackColour(color);
    picture.add((painter) => painter.clear(colour));
  },
  "gui.set_image": setImage,
  "gui.circle"(picture, { pos, color = WHITE, radius = 1 }) {
    picture.addSingle("gui.lines", { begin: point(pos), end: point(pos), radius, color });
  },
  "gui.line"(picture, { begin, end, radius = 1, color = WHITE }) {
    picture.addSingle("gui.lines", { begin: point(begin), end: point(end), radius, color });
  },
  "gui.triangle"(picture, { a, b, c, color = WHITE }) {
    picture.addSingle("gui.triangles", { a: point(a), b: point(b), c: point(c), color });
  },
  "gui.rect"(picture, { topleft, bottomright, radius = 1, color = WHITE }) {
    const [left, top] = point(topleft), [right, bottom] = point(bottomright);
    const corners = [[left, top], [right, top], [right, bottom], [left, bottom]];
    corners.forEach((end, side) => picture.addSingle("gui.lines", { begin: corners.at(side - 1), end, radius, color }));
  },
  "gui.circles"(picture, { pos, radius = 1, color = WHITE, palette, palette_indices }) {
    const { sources } = picture, position = sources.elements(pos, [2]);
    const choice = palette === undefined ? {} : { indices: sources.elements(palette_indices), has_palette: true };
    const inputs = { position, radius: sources.numbers(radius), ...packed(sources, palette ?? color), ...choice };
    picture.add((painter) => painter.circles(inputs));
  },
  "gui.lines"(picture, { begin, end, radius = 1, color = WHITE }) {
    const { sources } = picture, [position, second] = [begin, end].map((ends) => sources.elements(ends, [2]));
    const inputs = { position, second, radius: sources.numbers(radius), ...packed(sources, color) };
    picture.add((painter) => painter.lines(position.count, inputs));
  },
  "gui.triangles"(picture, { a, b, c, color = WHITE }) {
    const { sources } = picture, [position, second, third] = [a, b, c].map((corners) => sources.elements(corners, [2]));
    const inputs = { position, second, third, ...packed(sources, color) };
    picture.add((painter) => painter.triangles(position.count, inputs));
  },
  "gui.text"(picture, { content, pos, font_size = 15, color = WHITE }) {
    const corner = point(pos);
    picture.add((painter) => painter.text(`${content}`, corner, 0.87 * font_size, unpackColour(color)));
  },

  "canvas.set_image": setImage,
  "canvas.circles"(picture, { centers, radius, per_vertex_radius, additive, ...colours }) {
    const { sources } = picture, position = sources.elements(centers, [2, 3]);
    const inputs = { position, radius: sources.numbers(per_vertex_radius ?? radius), color: coloursOf(sources, colours), additive };
    picture.add((painter) => painter.circles(inputs));
  },
  "canvas.liquid"(picture, { centers, radius, ...colours }) {
    if (!(radius > 0)) throw new Error(`a liquid's radius must be positive, not ${radius}`);
    const { sources } = picture, inputs = { position: sources.elements(centers, [2, 3]), color: coloursOf(sources, colours) };
    picture.add((painter) => painter.liquid(radius, inputs));
  },
  "canvas.lines"(picture, { width, ...rest }) {
    const { count, inputs } = canvasVertices(picture.sources, rest);
    picture.add((painter) => painter.lines(Math.floor(count / 2), { ...inputs, radius: [width / 2] }));
  },
  "canvas.triangles"(picture, given) {
    const { count, inputs } = canvasVertices(picture.sources, given);
    picture.add((painter) => painter.triangles(Math.floor(count / 3), inputs));
  },
};

export function coloursOf(sources, { color = GREY, per_vertex_color }) {
  return per_vertex_color === undefined ? vector(color) : sources.elements(per_vertex_color, [3, 4]);
}

function setImage(picture, { img }) {
  const image = picture.sources.image(img);
  picture.add((painter) => painter.image(image));
}

function canvasVertices(sources, { vertices, indices, ...colours }) {
  const position = sources.elements(vertices, [2, 3]), order = sources.indices(indices);
  return { count: (order ?? position).count, inputs: { position, indices: order, color: coloursOf(sources, colours) } };
}

const packed = (sources, colours) => ({ color: sources.packedColours(colours), is_packed: true });
const unpackColour = (colour) => [16, 8, 0].map((shift) => ((colour >> shift) & 255) / 255);
const point = (value) => vector(value).slice(0, 2);
