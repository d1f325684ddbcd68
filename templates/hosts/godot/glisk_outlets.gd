## Copies arrays into textures and multimeshes, without leaving the GPU.
extends RefCounted

const Gpu := preload("glisk_gpu.gd")
const GROUP_SIZE := 64
const MAIN := """
layout(local_size_x = 64) in;
void main() {
	int i = int((gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x) * 64u + gl_LocalInvocationIndex);
	if (i >= %d) return;
	%s
}
"""
# Element `i` of an array, in NumPy's order. What it lacks comes from `rest`.
const READER := """
layout(std430, set = 0, binding = {slot}) readonly buffer Array{slot} { uint words{slot}[]; };
vec4 element{slot}(int i, vec4 rest) {
	int first = {first};
	for (int k = 0; k < {components}; k++) {
		int bit = (first + k * {stride}) % (32 / {bits}) * {bits};
		uint word = words{slot}[{offset} + (first + k * {stride}) / (32 / {bits})];
		rest[k] = {number};
	}
	return rest;
}
"""
const NUMBERS := {
	"f32": "uintBitsToFloat(word)",
	"f16": "unpackHalf2x16(word >> bit).x",
	"i": "float(bitfieldExtract(int(word), bit, {bits}))",
	"u": "float(bitfieldExtract(word, bit, {bits}))",
}

var _gpu: Gpu
# Each has the `names` of its arrays, what it fills, and a way to make its shader's source.
var _outlets: Array[Dictionary] = []


func _init(gpu: Gpu) -> void:
	_gpu = gpu


func add_texture(name: String, array: Dictionary) -> Texture2DRD:
	var format := RDTextureFormat.new()
	format.format = RenderingDevice.DATA_FORMAT_R32G32B32A32_SFLOAT
	format.width = array.shape[0]
	format.height = array.shape[1]
	format.usage_bits = (
		RenderingDevice.TEXTURE_USAGE_STORAGE_BIT
		| RenderingDevice.TEXTURE_USAGE_SAMPLING_BIT
		| RenderingDevice.TEXTURE_USAGE_CAN_COPY_FROM_BIT
	)
	var texture := Texture2DRD.new()
	texture.texture_rd_rid = _gpu.own(_gpu.device.texture_create(format, RDTextureView.new()))
	var white: int = (1 << array.dtype.to_int()) - 1 if array.dtype[0] == "u" else 1
	var colour := "vec4(vec3(colour.r), 1)" if _layout(array, 2).components == 1 else "colour"
	_outlets.append({
		"names": [name],
		"axes": [2],
		"count": format.width * format.height,
		"texture": texture,
		"target": Gpu.bound(0, texture.texture_rd_rid, RenderingDevice.UNIFORM_TYPE_IMAGE),
		"header": "layout(rgba32f, set = 0, binding = 0) uniform writeonly image2D image;",
		"body": (
			"vec4 colour = element1(i, vec4(0, 0, 0, {white}.0)) / {white}.0;"
			+ "imageStore(image, ivec2(i / {height}, {height} - 1 - i % {height}), {colour});"
		).format({"white": white, "height": format.height, "colour": colour}),
	})
	return texture


## `names` are the positions' and, if there are any, the colours'.
func add_multimesh(names: Array, positions: Dictionary, mesh: Mesh) -> MultiMesh:
	var axes: int = positions.shape.size() - int(positions.element_shape.is_empty())
	var layout := _layout(positions, axes)
	var rows := 2 if layout.components == 2 else 3
	var multimesh := MultiMesh.new()
	multimesh.transform_format = MultiMesh.TRANSFORM_2D if rows == 2 else MultiMesh.TRANSFORM_3D
	multimesh.use_colors = true
	multimesh.mesh = mesh
	# Godot cannot see where the GPU puts them.
	multimesh.custom_aabb = AABB(-1e4 * Vector3.ONE, 2e4 * Vector3.ONE)
	multimesh.instance_count = layout.count
	var colour := "element2(i, vec4(1))" if names.size() > 1 else "vec4(1)"
	_outlets.append({
		"names": names,
		"axes": [axes, axes],
		"count": layout.count,
		"multimesh": multimesh,
		"target": Gpu.bound(0, RenderingServer.multimesh_get_buffer_rd_rid(multimesh.get_rid())),
		"header": "layout(std430, set = 0, binding = 0) writeonly buffer Instances { vec4 rows[]; };",
		"body": (
			"vec4 place = element1(i, vec4(0));"
			+ "for (int k = 0; k < {rows}; k++) rows[i * ({rows} + 1) + k] = vec4(mat3(1)[k], place[k]);"
			+ "rows[i * ({rows} + 1) + {rows}] = {colour};"
		).format({"rows": rows, "colour": colour}),
	})
	return multimesh


## `find` gives the array that the program now calls by a name.
func refresh(find: Callable) -> void:
	for outlet in _outlets:
		var key: Array = outlet.names.map(find)
		if key not in outlet:
			outlet[key] = _prepared(outlet, key.map(func(name): return _gpu.manifest.arrays[name]))
		if outlet[key]:
			var groups := ceili(float(outlet.count) / GROUP_SIZE)
			_gpu.dispatch(outlet[key].pipeline, outlet[key].uniform_set, PackedByteArray(), groups)


func release() -> void:
	for outlet in _outlets:
		if "texture" in outlet:
			outlet.texture.texture_rd_rid = RID()
	_outlets.clear()


func _prepared(outlet: Dictionary, arrays: Array) -> Dictionary:
	var source: String = "#version 450\n" + outlet.header
	var uniforms: Array[RDUniform] = [outlet.target]
	for k in arrays.size():
		var layout := _layout(arrays[k], outlet.axes[k])
		if layout.count != outlet.count or layout.components > 4 or layout.bits > 32:
			_gpu.fail("`%s` must have %d elements of at most four 32-bit numbers" % [outlet.names[k], outlet.count])
			return {}
		source += READER.format(layout.merged({"slot": k + 1}))
		uniforms.append(Gpu.bound(k + 1, _gpu.buffers[arrays[k].buffer]))
	var made := _gpu.compiled(source + MAIN % [outlet.count, outlet.body], "outlet")
	return {"pipeline": made.pipeline, "uniform_set": _gpu.device.uniform_set_create(uniforms, made.shader, 0)}


## The first `axes` number the elements. A later one counts as their components.
static func _layout(array: Dictionary, axes: int) -> Dictionary:
	var bits := maxi(array.dtype.to_int(), 8)
	var layout := {"count": 1, "first": "0", "bits": bits, "offset": int(array.offset) >> 2}
	for axis in range(mini(axes, array.shape.size()) - 1, -1, -1):
		layout.first += " + i / %d %% %d * %d" % [layout.count, array.shape[axis], array.strides[axis]]
		layout.count *= int(array.shape[axis])
	var extents: Array = array.shape.slice(axes) + array.element_shape
	layout.components = int(extents.reduce(func(count, extent): return count * extent, 1))
	layout.stride = int(array.strides[axes] if axes < array.shape.size() else array.component_stride)
	layout.number = NUMBERS.get(array.dtype, NUMBERS.get(array.dtype[0], "")).format({"bits": bits})
	return layout
