## An export's arrays and kernels, on the renderer's own device.
extends RefCounted

const Numbers := preload("glisk_numbers.gd")
const FAILED := 0
const PRINTED := 4
const FIRST_ERROR := 8

var device := RenderingServer.get_rendering_device()
var numbers := Numbers.new()
var manifest: Dictionary
var buffers := {}

var _folder: String
var _files := {}
var _shaders := {}
# By kernel and arrays: what each of its tasks needs.
var _plans := {}
# The kernels that may have reported something since the last check.
var _unchecked := {}
var _owned: Array[RID] = []


func _init(folder: String, described: Dictionary) -> void:
	_folder = folder
	manifest = described
	for name: String in manifest.buffers:
		buffers[name] = own(device.storage_buffer_create(manifest.buffers[name]))


func own(resource: RID) -> RID:
	if resource.is_valid():
		_owned.append(resource)
	else:
		fail("the GPU refused a buffer or a shader; Godot's log says why")
	return resource


func release() -> void:
	while _owned:
		device.free_rid(_owned.pop_back())


func fail(message: String) -> void:
	numbers.problem = numbers.problem if numbers.problem else message


func file(name: String) -> PackedByteArray:
	if name not in _files:
		_files[name] = FileAccess.get_file_as_bytes(_folder.path_join(name))
	if _files[name].is_empty():
		fail("cannot read %s; in a game's export preset, add *.comp and *.npy to the filters" % name)
	return _files[name]


## The scalars of a .npy file.
func data(name: String) -> PackedByteArray:
	var bytes := file(name)
	return bytes.slice(10 + bytes.decode_u16(8)) if bytes else bytes


func reset() -> void:
	_unchecked.clear()
	for name: String in buffers:
		device.buffer_clear(buffers[name], 0, manifest.buffers[name])
	for name: String in manifest.arrays:
		if "contents" in manifest.arrays[name]:
			write(name, 0, data(manifest.arrays[name].contents))


func write(name: String, offset: int, bytes: PackedByteArray) -> void:
	var array: Dictionary = manifest.arrays[name]
	if bytes and _holds(name, offset, bytes.size()):
		device.buffer_update(buffers[array.buffer], array.offset + offset, bytes.size(), bytes)


func fill(name: String, offset: int, size: int, pattern: PackedByteArray) -> void:
	var array: Dictionary = manifest.arrays[name]
	if pattern.count(0) == pattern.size() and (offset | size) % 4 == 0 and size and _holds(name, offset, size):
		device.buffer_clear(buffers[array.buffer], array.offset + offset, size)
		return
	while pattern.size() < size:
		pattern = pattern + pattern
	write(name, offset, pattern.slice(0, size))


func copy(name: String, offset: int, size: int, from: String, from_offset: int) -> void:
	var target: Dictionary = manifest.arrays[name]
	var source: Dictionary = manifest.arrays[from]
	if target.buffer == source.buffer:  # Godot cannot copy within a buffer
		write(name, offset, read(from, from_offset, size))
	elif size:
		var start: int = source.offset + from_offset
		device.buffer_copy(buffers[source.buffer], buffers[target.buffer], start, target.offset + offset, size)


## Waits for the GPU.
func read(name: String, offset: int, size: int) -> PackedByteArray:
	var array: Dictionary = manifest.arrays[name]
	if size and _holds(name, offset, size):
		return device.buffer_get_data(buffers[array.buffer], array.offset + offset, size)
	return PackedByteArray()


func _holds(name: String, offset: int, size: int) -> bool:
	if offset < 0 or offset + size > manifest.arrays[name].size:
		fail("%d bytes at offset %d are not within `%s`" % [size, offset, name])
	return not numbers.problem


func launch(name: String, arrays: Dictionary, scalars: Dictionary) -> void:
	var kernel: Dictionary = manifest.kernels[name]
	var key := [name, arrays]
	if key not in _plans:
		_plans[key] = kernel.tasks.map(_plan.bind(kernel, arrays))
	for plan: Dictionary in _plans[key]:
		scalars.merge(plan.offsets, true)
		var constants: PackedByteArray = plan.constants
		for uniform: Dictionary in plan.task.uniforms:
			Numbers.encode(constants, uniform.offset, uniform.dtype, scalars[uniform.scalar])
		var groups := int(numbers.value(plan.task.groups, scalars))
		if groups > 0 and not numbers.problem:
			dispatch(plan.pipeline, plan.uniform_set, constants, groups)
	if "status" in kernel:
		_unchecked[name] = true


func dispatch(pipeline: RID, uniform_set: RID, constants: PackedByteArray, groups: int) -> void:
	var list := device.compute_list_begin()
	device.compute_list_bind_compute_pipeline(list, pipeline)
	if uniform_set.is_valid():
		device.compute_list_bind_uniform_set(list, uniform_set, 0)
	if constants:
		device.compute_list_set_push_constant(list, constants, constants.size())
	var row := mini(groups, manifest.max_groups)
	device.compute_list_dispatch(list, row, ceili(float(groups) / row), 1)
	device.compute_list_end()


## The `shader` and `pipeline` for a source.
func compiled(source: String, label: String) -> Dictionary:
	if source not in _shaders:
		var stages := RDShaderSource.new()
		stages.source_compute = source
		var spirv := device.shader_compile_spirv_from_source(stages)
		if spirv.compile_error_compute:
			fail("cannot compile %s: %s" % [label, spirv.compile_error_compute])
			return {"shader": RID(), "pipeline": RID()}
		var shader := own(device.shader_create_from_spirv(spirv, label))
		_shaders[source] = {"shader": shader, "pipeline": own(device.compute_pipeline_create(shader))}
	return _shaders[source]


static func bound(slot: int, resource: RID, type := RenderingDevice.UNIFORM_TYPE_STORAGE_BUFFER) -> RDUniform:
	var uniform := RDUniform.new()
	uniform.uniform_type = type
	uniform.binding = slot
	uniform.add_id(resource)
	return uniform


func _plan(task: Dictionary, kernel: Dictionary, arguments: Dictionary) -> Dictionary:
	var source := file(task.file).get_string_from_utf8()
	var uniforms: Array[RDUniform] = []
	var plan := {"task": task, "offsets": {}, "constants": PackedByteArray(), "uniform_set": RID()}
	for binding: Dictionary in task.bindings:
		var members: Array = binding.arrays.map(
			func(name): return manifest.arrays[arguments[name] if name in arguments else kernel.arrays[name].array]
		)
		uniforms.append(bound(binding.slot, buffers[members[0].buffer]))
		for k: int in binding.get("offsets", []).size():
			plan.offsets[binding.offsets[k]] = members[k].offset / binding.word_bytes
		if "offsets" in binding or members[0].size < manifest.buffers[members[0].buffer]:
			source = _in_shared_buffer(source, binding.slot, 0 if "offsets" in binding else members[0].offset)
	plan.merge(compiled(source, task.file))
	if uniforms and plan.shader.is_valid():
		plan.uniform_set = device.uniform_set_create(uniforms, plan.shader, 0)
	var size := 0
	for uniform: Dictionary in task.uniforms:
		size = maxi(size, int(uniform.offset) + Numbers.width(uniform.dtype))
	var constants := PackedByteArray()
	constants.resize((size + 15) & ~15)
	plan.constants = constants
	return plan


## Godot binds only whole buffers, and each in one way. So the block names its own offset, and is always writable.
static func _in_shared_buffer(source: String, slot: int, offset: int) -> String:
	var block := RegEx.create_from_string("(?m)^(layout.* binding = %d\\))[a-z ]* (buffer \\S+ \\{)" % slot)
	return block.sub(source, "$1 coherent $2 layout(offset = %d)" % offset)


## Waits for the kernels that can print or fail, and reports what they did.
func check() -> void:
	for name: String in _unchecked:
		var kernel: Dictionary = manifest.kernels[name]
		var array: String = kernel.arrays[kernel.status.array].array
		var start := 4 * int(kernel.status.prints_start)
		var head := read(array, 0, start)
		if head.is_empty() or not (head.decode_u32(FAILED) or head.decode_u32(PRINTED)):
			continue
		var size: int = manifest.arrays[array].size
		var records := read(array, start, mini(4 * head.decode_u32(PRINTED), size - start))
		fill(array, 0, size, PackedByteArray([0]))
		var printed := {"text": "", "end": 0}
		while printed.end < records.size() and records.decode_u32(printed.end):
			printed = _record(kernel, records, printed.end, printed.text)
		if printed.text:
			print(printed.text.trim_suffix("\n"))
		if head.decode_u32(FAILED):
			var failure := _record(kernel, head, FIRST_ERROR, "")
			fail("%s: %s" % [failure.source, failure.text])
	_unchecked.clear()


func _record(kernel: Dictionary, bytes: PackedByteArray, at: int, text: String) -> Dictionary:
	var message: Dictionary = kernel.status.messages[bytes.decode_u32(at) - 1]
	var values := []
	at += 4
	for value: Dictionary in message["values"]:
		var carrier: String = value.dtype if value.dtype.to_int() >= 32 else "f32" if value.dtype == "f16" else "i32"
		var scalars := []
		for _k: int in value.shape.reduce(func(count, extent): return count * extent, 1):
			scalars.append(Numbers.decode(bytes, at, carrier))
			at += Numbers.width(carrier)
		values.append(scalars if value.shape else scalars[0])
	for part: Variant in message.parts:
		text += part if part is String else str(values[part[0]])
	return {"text": text, "end": at, "source": message.get("source", kernel.source)}
