// Draws a 3-D scene, and lays it over the painter's layer, pass for pass as the windows do.
import { projectionMatrix, toCamera, viewMatrix } from "./camera.js";
import { DEPTH_FORMAT } from "./renderer.js";

const NORMALS_WIDTH = 2048;
const SHADOW_HEIGHT = 128;
// The liquid's surface is smooth, so it is found in a picture of at most this height. Each round of smoothing has a
// reach, in particle radii.
const LIQUID_QUALITY = {
  software: { height: 300, reaches: [1.8, 0.7] },
  hardware: { height: 720, reaches: [2.6, 1.2, 0.5] },
};

export class Stage {
  #depth = null;

  constructor(renderer) {
    this.renderer = renderer;
    const isSoftware = renderer.commands.device.adapterInfo?.isFallbackAdapter;
    this.quality = LIQUID_QUALITY[isSoftware ? "software" : "hardware"];
  }

  /** Depth lasts a whole picture, so that its scenes can share it. */
  start() {
    this.#depth = null;
  }

  draw(scene, pose, painter) {
    const { renderer } = this, { size } = painter.layer, space = spaceOf(scene, pose, size);
    const target = renderer.clear(renderer.target("scene", size));
    const depth = (this.#depth ??= renderer.clear(renderer.target("depth", size, DEPTH_FORMAT)));
    const solid = { ...space, depth };
    const drawLines = () => {
      for (const item of scene.lines) {
        // Their soft edges would cut holes in each other if they wrote depth.
        const options = { ...solid, ...item, width: item.width * painter.density, blend: "over", keepsDepth: true };
        renderer.draw(target, "scene_lines", "capsule", 3 * item.count, options);
      }
    };
    for (const item of scene.particles) renderer.draw(target, "spheres", "sphere", 3 * item.count, { ...solid, ...item });
    for (const item of scene.meshes) {
      const picture = item.second ? undefined : this.#sumNormals(item), topology = item.wireframe ? "line-list" : undefined;
      renderer.draw(target, "mesh", "shaded", item.count * (item.wireframe ? 2 : 1), { ...solid, ...item, picture, topology });
    }
    for (const item of scene.floors) {
      const picture = this.#castShadows(scene, size, { ...space, height: item.height });
      renderer.draw(target, "ground", "ruled", 3, { ...solid, ...item, picture });
    }
    drawLines();
    for (const item of scene.liquids) this.#drawLiquid(target, { ...space, ...item }, painter.background);
    if (scene.liquids.length) drawLines(); // those behind it were seen through it; those in front were painted over
    renderer.fill(painter.layer, "antialias", { picture: target, blend: "over" });
  }

  /** Adds each triangle's normal to its corners' texels. */
  #sumNormals({ position, indices, first, base, count }) {
    const { renderer } = this, rows = 2 ** Math.ceil(Math.log2(position.count / NORMALS_WIDTH + 1));
    const sums = renderer.clear(renderer.target(`normals ${rows}`, [NORMALS_WIDTH, rows], "rgba16float"));
    // A part of an indexed mesh is shaded as it would be in the whole.
    const options = { position, indices, base, first: indices ? 0 : first, blend: "sum", topology: "point-list" };
    renderer.draw(sums, "face_normals", "tinted", indices ? indices.count - (indices.count % 3) : count, options);
    return sums;
  }

  /** Everything flattened onto the floor, in a picture so small that enlarging it makes the edges soft. */
  #castShadows(scene, size, space) {
    const { renderer } = this, small = shrunk(size, SHADOW_HEIGHT);
    const sharp = renderer.clear(renderer.target("shadows", small)), soft = renderer.target("soft shadows", small);
    const drops = scene.liquids.map((item) => ({ ...item, radius: [item.size], opacity: 0.12 }));
    for (const item of [...scene.particles, ...drops]) {
      renderer.draw(sharp, "sphere_shadows", "soft_spot", 3 * item.count, { ...space, opacity: 1, ...item, blend: "over" });
    }
    for (const item of scene.meshes) renderer.draw(sharp, "mesh_shadow", "tinted", item.count, { ...space, ...item });
    renderer.fill(soft, "blur", { picture: sharp });
    return soft;
  }

  /** Finds the nearest particle at each pixel, smooths that surface, and shades it over what lies behind. */
  #drawLiquid(target, inputs, [bottom, top]) {
    const { renderer } = this, size = shrunk(target.size, this.quality.height), depths = this.#depth;
    const cleared = (purpose, format) => renderer.clear(renderer.target(purpose, size, format));
    const thickness = cleared("thickness", "r16float"), depth = cleared("nearest", DEPTH_FORMAT);
    const spare = cleared("spare surface", "rgba32float"), surface = renderer.target("surface", size, "rgba32float");
    renderer.draw(thickness, "drops", "thickness", 3 * inputs.count, { ...inputs, depths, blend: "sum" });
    renderer.draw(spare, "drops", "nearest", 3 * inputs.count, { ...inputs, depths, depth });
    renderer.fill(surface, "join_thickness", { ...inputs, picture: thickness, surface: spare });
    for (const reach of this.quality.reaches) {
      renderer.fill(spare, "smooth_surface", { ...inputs, surface, direction: [reach, 0] });
      renderer.fill(surface, "smooth_surface", { ...inputs, surface: spare, direction: [0, reach] });
    }
    renderer.fill(spare, "surface_normals", { ...inputs, surface });
    const behind = renderer.target("behind liquid", target.size);
    renderer.commands.encoder().copyTextureToTexture({ texture: target.texture }, { texture: behind.texture }, target.size);
    // About the side of a cube of all the liquid, so that finer particles look no darker.
    const extent = 1.3 * inputs.size * Math.cbrt(inputs.count);
    const shading = { surface: spare, picture: behind, bottom, top, extent, depth: depths, blend: "over" };
    renderer.fill(target, "liquid", { ...inputs, ...shading });
  }
}

function shrunk([width, height], most) {
  const rows = Math.min(most, height);
  return [Math.max(Math.round((width * rows) / height), 1), rows];
}

/** The uniforms that say where the camera and the lights are. */
function spaceOf({ ambient, lights }, pose, [width, height]) {
  return {
    view: viewMatrix(pose),
    projection: projectionMatrix(pose, width / height),
    perspective: !pose.orthogonal,
    daylight: !ambient && !lights.length,
    ambient,
    lights: lights.length,
    light_positions: lights.map(({ position }) => [...toCamera(pose, position), 1]),
    light_colors: lights.map(({ colour }) => [...colour, 1]),
  };
}
