// Two-dimensional drawing, on a layer that is later laid over the background.

const KEPT_TEXTS = 256;
// A particle of a liquid has weight out to so many radii, which need no more than so many texels.
const POOL_REACH = 2.5, POOL_TEXELS = 6, POOL_DEPTH_ROWS = 64;

export class Painter {
  #texts = new Map();

  /** `isGui` says whether sizes are in points, as ti.GUI's are, or in heights of the window. */
  constructor(renderer, isGui) {
    this.renderer = renderer;
    this.isGui = isGui;
  }

  start(size, density, background) {
    this.layer = this.renderer.clear(this.renderer.target("layer", size));
    this.density = density;
    this.background = background;
    // ti.GUI measures to where a shape has faded out, and ti.ui to the middle of its edge.
    this.measures = this.isGui ? { unit: density, inset: density / 2 } : { unit: size[1], inset: 0 };
  }

  clear(colour) {
    this.renderer.clear(this.layer, [...colour, 1]);
  }

  circles(inputs) {
    this.#shapes("circles", "disc", 3 * inputs.position.count, inputs);
  }

  /** Adds up the particles' weights, finds how deep each place lies, and shades where there is enough weight. */
  liquid(radius, inputs) {
    const { renderer, layer } = this, [width, height] = layer.size, pixels = POOL_REACH * radius * height;
    const shrink = Math.min(Math.max(Math.floor(pixels / POOL_TEXELS), 1), 3), reach = [pixels / width, pixels / height];
    const picture = renderer.clear(renderer.target("pool", layer.size.map((side) => Math.ceil(side / shrink)), "rgba16float"));
    const surface = renderer.target("pool depth", [Math.ceil((width * POOL_DEPTH_ROWS) / height), POOL_DEPTH_ROWS]);
    renderer.draw(picture, "pool_drops", "pool_splat", 3 * inputs.position.count, { ...inputs, reach, blend: "sum" });
    renderer.fill(surface, "pool_depth", { picture });
    renderer.fill(layer, "pool_shade", { picture, surface, reach, blend: "over" });
  }

  /** From `position` to `second`, or between consecutive vertices of `position`. */
  lines(count, inputs) {
    this.#shapes("lines", "capsule", 6 * count, inputs);
  }

  /** Between `position`, `second` and `third`, or between consecutive vertices of `position`. */
  triangles(count, inputs) {
    this.#shapes("triangles", "tinted", 3 * count, inputs);
  }

  image(color) {
    const { renderer, layer } = this, fits = `${color.size}` === `${layer.size}`;
    const picture = fits ? layer : renderer.target("image", color.size);
    renderer.fill(picture, "image", { color });
    // A ti.GUI's image has another size only if it came through `imresize`.
    if (!fits) renderer.fill(layer, this.isGui ? "blocks" : "stretch", { picture });
  }

  /** Text whose top left corner is at `corner`. */
  text(content, corner, points, tint) {
    const size = Math.max(Math.round(points * this.density), 1), key = `${size} ${content}`;
    if (!this.#texts.has(key)) {
      if (this.#texts.size >= KEPT_TEXTS) this.#texts.clear();
      this.#texts.set(key, this.#rasterise(content, size));
    }
    this.#shapes("text", "glyphs", 6, { picture: this.#texts.get(key), corner, tint });
  }

  finish(target) {
    const [bottom, top] = this.background;
    this.renderer.fill(target, "compose", { picture: this.layer, bottom, top });
  }

  #shapes(vertex, fragment, vertices, inputs) {
    this.renderer.draw(this.layer, vertex, fragment, vertices, { blend: "over", ...this.measures, ...inputs });
  }

  #rasterise(content, size) {
    const { device } = this.renderer.commands, lines = content.split("\n"), font = `${size}px Helvetica, Arial, sans-serif`;
    const canvas = new OffscreenCanvas(1, 1), pen = canvas.getContext("2d", { willReadFrequently: true });
    const leading = size + 4, fitted = (extent) => Math.min(Math.ceil(extent), device.limits.maxTextureDimension2D);
    pen.font = font;
    const width = fitted(Math.max(...lines.map((line) => pen.measureText(line).width)) + 3);
    const height = fitted(leading * lines.length + 0.3 * size);
    Object.assign(canvas, { width, height });
    pen.font = font; // resizing forgets it
    lines.forEach((line, row) => pen.fillText(line, 1, Math.ceil(0.97 * size) + row * leading));
    const glyphs = this.renderer.newTarget([width, height]), { data } = pen.getImageData(0, 0, width, height);
    device.queue.writeTexture({ texture: glyphs.texture }, data, { bytesPerRow: 4 * width }, [width, height]);
    return glyphs;
  }
}
