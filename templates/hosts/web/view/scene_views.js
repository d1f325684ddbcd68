// The views that declare a scene's shapes and lights. Each takes the picture being declared and the call's arguments.
import { coloursOf } from "./flat_views.js";
import { vector } from "./sources.js";

const MOST_LIGHTS = 32;

export const SCENE_VIEWS = {
  "scene.point_light"({ scene }, { pos, color }) {
    if (scene.lights.length === MOST_LIGHTS) throw new Error(`a scene has at most ${MOST_LIGHTS} point lights`);
    scene.lights.push({ position: vector(pos), colour: vector(color) });
  },
  "scene.particles"({ scene, sources }, { centers, radius, per_vertex_radius, index_offset, index_count, ...colours }) {
    const position = sources.elements(centers, [3]), radii = sources.numbers(per_vertex_radius ?? radius);
    const chosen = part(position.count, index_offset, index_count);
    scene.particles.push({ position, radius: radii, color: coloursOf(sources, colours), ...chosen });
  },
  "scene.liquid"({ scene, sources }, { centers, radius, color = [0.1, 0.45, 0.8] }) {
    const position = sources.elements(centers, [3]);
    if (!(radius > 0)) throw new Error(`a liquid's radius must be positive, not ${radius}`);
    if (position.count) scene.liquids.push({ position, count: position.count, size: radius, tint: vector(color) });
  },
  "scene.lines": addLines,
  "scene.box"(picture, { lower, upper, width = 1.5, color = [0.7, 0.75, 0.8] }) {
    const limits = [vector(lower), vector(upper)], corners = [0, 1, 2, 3, 4, 5, 6, 7];
    const vertices = corners.map((corner) => [0, 1, 2].map((axis) => limits[(corner >> (2 - axis)) & 1][axis]));
    const edgesFrom = (corner) => [1, 2, 4].flatMap((bit) => (corner & bit ? [] : [corner, corner | bit]));
    addLines(picture, { vertices, indices: corners.flatMap(edgesFrom), width, color });
  },
  "scene.floor"({ scene }, { height = 0, color = [0.32, 0.35, 0.4], spacing = 0.1 }) {
    scene.floors.push({ height, tint: vector(color), spacing });
  },
  "scene.mesh": addMesh,
  "scene.mesh_instance": addMesh,
};

function addLines({ scene, sources }, given) {
  scene.lines.push({ ...chosenVertices(sources, given, 2), width: given.width });
}

function addMesh({ scene, sources }, given) {
  const item = { ...chosenVertices(sources, given, 3), two_sided: +!!given.two_sided, wireframe: +!!given.show_wireframe };
  if (given.normals) item.second = sources.elements(given.normals, [3]);
  if (given.transforms) {
    item.third = sources.elements(given.transforms, [16]);
    const { first, count } = part(item.third.count, given.instance_offset, given.instance_count);
    Object.assign(item, { first_instance: first, instances: count });
  }
  scene.meshes.push(item);
}

/** The inputs for as many whole shapes, of `corners` vertices each, as the chosen part holds. */
function chosenVertices(sources, given, corners) {
  const position = sources.elements(given.vertices, [3]), indices = sources.indices(given.indices);
  const vertices = part(position.count, given.vertex_offset, given.vertex_count);
  const { first, count } = indices ? part(indices.count, given.index_offset, given.index_count) : vertices;
  return { position, indices, color: coloursOf(sources, given), first, base: vertices.first, count: count - (count % corners) };
}

/** The first and the number of the chosen elements that exist. */
function part(total, offset = 0, count = total) {
  if (offset < 0 || count < 0) throw new Error("the offsets and counts in a drawing call cannot be negative");
  const first = Math.min(Math.trunc(offset), total);
  return { first, count: Math.min(total - first, Math.trunc(count)) };
}
