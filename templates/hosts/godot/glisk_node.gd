## Runs the export that lies beside its script. simulation.gd adds this program's parameters.
extends Node

## After each `step` or `reset`. Textures and multimeshes are up to date by then.
signal stepped
## A check, an `assert` or the program has failed. The node stops running by itself.
signal failed(message: String)

const Gpu := preload("glisk_gpu.gd")
const Numbers := preload("glisk_numbers.gd")
const Outlets := preload("glisk_outlets.gd")
const FRAMES_BETWEEN_CHECKS := 64
const PRESS := 1.0
const RELEASE := 2.0

## Whether to step once in each physics tick.
@export var running := true

var manifest: Dictionary
## How many frames have run since the last reset.
var frame := 0
## Why the last call failed, or "".
var error := ""
## The pointer, from 0 to 1 from the bottom left; and the ray through it, for a program that asks its camera.
var cursor := Vector2.ZERO
var ray_origin := Vector3.ZERO
var ray_direction := Vector3.ZERO

var _gpu: Gpu
var _outlets: Outlets
var _variables := {}
# The parameters that have been set, which outlast a reset.
var _chosen := {}
var _held := {}
var _tapped := {}
var _events := []


func _init() -> void:
	manifest = load(_folder().path_join("manifest.json")).data
	_reset_variables()


func _physics_process(_delta: float) -> void:
	if running:
		step()


func _notification(what: int) -> void:
	if what == NOTIFICATION_PREDELETE and _gpu:
		_outlets.release()
		_gpu.release()


## Runs frames, and returns whether all went well.
func step(frames := 1) -> bool:
	if not _open():
		return false
	for _k in frames:
		_take_inputs()
		_run(manifest.frame, manifest.version == 1 and frame == 0)
		if frame % FRAMES_BETWEEN_CHECKS == 0:
			_gpu.check()
		frame += 1
		if _gpu.numbers.problem:
			break
	return _present()


## Starts again. Parameters that have been set keep their values.
func reset() -> bool:
	if not _gpu:
		return _open()
	frame = 0
	_reset_variables()
	_gpu.reset()
	_run(manifest.setup, true)
	return _present()


func get_parameter(parameter: String) -> float:
	return _variables[parameter] if _has(manifest.get("parameters", {}), "parameter", parameter) else NAN


func set_parameter(parameter: String, value: float) -> void:
	if _has(manifest.get("parameters", {}), "parameter", parameter):
		_variables[parameter] = value
		if manifest.parameters[parameter].kind != "button":
			_chosen[parameter] = value


## Tells the program of a key or a button, under Glisk's name for it: "a", "Up", "LMB".
func press(key: String, is_down: bool) -> void:
	if is_down == (key in _held):
		return
	if is_down:
		_held[key] = true
		_tapped[key] = true
	else:
		_held.erase(key)
	_events = _events.slice(-31) + [[PRESS if is_down else RELEASE, manifest.get("keys", []).find(key)]]


## Runs a `@ti.program`, and returns its results.
func call_program(program: String, arguments := []) -> Array:
	if not (_open() and _has(manifest.get("programs", {}), "program", program)):
		return []
	var function: Dictionary = manifest.programs[program]
	if arguments.size() != function.arguments.size():
		_gpu.fail("`%s` takes these numbers: %s" % [program, function.arguments])
	else:
		for k in arguments.size():
			_variables[function.arguments[k]] = float(arguments[k])
		_run(function.steps, false)
	return function.results.map(func(result): return _variables[result]) if _present() else []


## An array's entry in the manifest. Ask again after each frame if the program swaps it.
func describe(array: String) -> Dictionary:
	return manifest.arrays[_now(array)] if _has(manifest.arrays, "array", array) else {}


## The storage buffer that holds an array, from the `offset` that `describe` gives.
func buffer(array: String) -> RID:
	return _gpu.buffers[describe(array).buffer] if _open() and describe(array) else RID()


## All of an array's numbers, in NumPy's order. It waits for the GPU.
func read(array: String) -> Array:
	var layout := describe(array)
	if not (layout and _open()):
		return []
	_gpu.check()
	var bytes := _gpu.read(_now(array), 0, layout.size)
	return _places(layout).map(func(at): return Numbers.decode(bytes, at, layout.dtype)) if _succeeded() else []


func write(array: String, numbers: Variant) -> bool:
	var layout := describe(array)
	if not (layout and _open()):
		return false
	var places := _places(layout)
	if numbers.size() != places.size():
		return _fail("`%s` takes %d numbers, not %d" % [array, places.size(), numbers.size()])
	var bytes := PackedByteArray()
	bytes.resize(layout.size)
	for k in places.size():
		Numbers.encode(bytes, places[k], layout.dtype, numbers[k])
	_gpu.write(_now(array), 0, bytes)
	return _present()


## A texture that follows a two-dimensional array, the right way up.
func texture(array: String) -> Texture2DRD:
	if not (describe(array) and _open()):
		return null
	if describe(array).shape.size() < 2:
		_fail("a texture needs two axes, and `%s` has fewer" % array)
		return null
	var made := _outlets.add_texture(array, describe(array))
	return made if _present() else null


## A multimesh that has `mesh` at each of an array's points, in two or three dimensions.
func multimesh(positions: String, mesh: Mesh, colours := "") -> MultiMesh:
	var names := [positions, colours] if colours else [positions]
	if not (names.all(func(array): return not describe(array).is_empty()) and _open()):
		return null
	var made := _outlets.add_multimesh(names, describe(positions), mesh)
	return made if _present() else null


func _folder() -> String:
	var script: Script = get_script()
	while script.get_base_script():
		script = script.get_base_script()
	return script.resource_path.get_base_dir()


func _open() -> bool:
	if _gpu:
		return true
	if not RenderingServer.get_rendering_device():
		return _fail("compute shaders need the Forward+ or Mobile renderer, and a window")
	_gpu = Gpu.new(_folder(), manifest)
	_outlets = Outlets.new(_gpu)
	return reset()


func _reset_variables() -> void:
	for variable: String in manifest.get("variables", {}):
		var start: Variant = manifest.variables[variable]
		_variables[variable] = _chosen.get(variable, Numbers.NAMED[start] if start is String else float(start))


func _has(among: Dictionary, kind: String, key: String) -> bool:
	return key in among or _fail("there is no %s called %s; there are %s" % [kind, key, among.keys()])


func _fail(message: String) -> bool:
	error = message
	running = false
	push_error("Glisk: " + message)
	failed.emit(message)
	return false


func _succeeded() -> bool:
	error = _gpu.numbers.problem
	_gpu.numbers.problem = ""
	return _fail(error) if error else true


func _present() -> bool:
	_outlets.refresh(_now)
	if not _succeeded():
		return false
	stepped.emit()
	return true


## The array that the program now calls by this name.
func _now(array: String) -> String:
	var alias: Dictionary = manifest.get("aliases", {}).get(array, {})
	return alias.arrays[_variables[alias.by]] if alias else array


## The byte at which each of an array's numbers lies.
static func _places(layout: Dictionary) -> Array:
	var extents: Array = layout.shape + [layout.element_shape.reduce(func(count, extent): return count * extent, 1)]
	var strides: Array = layout.strides + [layout.component_stride]
	var places := [0]
	for axis in extents.size():
		var stride := int(strides[axis]) * Numbers.width(layout.dtype)
		var outer := places
		places = []
		for place: int in outer:
			for k in int(extents[axis]):
				places.append(place + k * stride)
	return places


func _take_inputs() -> void:
	var event: Array = _events.pop_front() if _events else []
	for variable: String in manifest.get("inputs", {}):
		var input: Dictionary = manifest.inputs[variable]
		match input.kind:
			"cursor": _variables[variable] = cursor[int(input.axis)]
			"held": _variables[variable] = float(input.key in _held or input.key in _tapped)
			"event": _variables[variable] = event[0] if event else 0.0
			"event_key" when event: _variables[variable] = float(event[1])
			"ray_origin" when ray_direction: _variables[variable] = ray_origin[int(input.axis)]
			"ray_direction" when ray_direction: _variables[variable] = ray_direction[int(input.axis)]
	_tapped.clear()


func _value(expression: Variant) -> float:
	return _gpu.numbers.value(expression, _variables)


func _run(steps: Array, keeps_seeds: bool) -> void:
	for each: Dictionary in steps:
		if _gpu.numbers.problem:
			return
		if "set" in each:
			_variables[each["set"]] = _value(each.to)
		elif "launch" in each:
			_launch(each, keeps_seeds)
		elif "if" in each:
			_run(each.then if _value(each["if"]) != 0.0 else each.get("else", []), keeps_seeds)
		elif "while" in each:
			while _value(each["while"]) != 0.0 and not _gpu.numbers.problem:
				_run(each.do, keeps_seeds)
		elif "fail" in each:
			_gpu.fail(each.fail)
		elif "view" not in each:
			_transfer(each)


func _launch(each: Dictionary, keeps_seeds: bool) -> void:
	var described: Dictionary = manifest.kernels[each.launch].scalars
	var scalars := {}
	for scalar: String in described:
		if described[scalar].role == "seed" and not (keeps_seeds and scalar in each.scalars):
			scalars[scalar] = float(randi())
		elif scalar in each.scalars:
			var what := "`%s` of `%s`" % [scalar, each.launch]
			scalars[scalar] = _gpu.numbers.narrowed(_value(each.scalars[scalar]), described[scalar].dtype, what)
	_gpu.launch(each.launch, each.arrays, scalars)


func _transfer(each: Dictionary) -> void:
	var array: String = each.get("write", each.get("fill", each.get("copy", each.get("read"))))
	var dtype: String = manifest.arrays[array].dtype
	var offset := int(_value(each.offset))
	if "file" in each:
		_gpu.write(array, offset, _gpu.data(each.file))
	elif "write" in each:
		_gpu.write(array, offset, Numbers.encoded(dtype, each["values"].map(_value)))
	elif "fill" in each:
		var number := _value(each.get("word", each.get("value")))
		_gpu.fill(array, offset, each["size"], Numbers.encoded("u32" if "word" in each else dtype, [number]))
	elif "copy" in each:
		_gpu.copy(array, offset, each["size"], each.from, each.from_offset)
	else:
		_gpu.check()
		var bytes := _gpu.read(array, offset, Numbers.width(dtype))
		var number := float(Numbers.decode(bytes, 0, dtype)) if bytes else NAN
		_variables[each.into] = number + Numbers.WORD if dtype == "u64" and number < 0 else number
