/* The part of OpenGL that a simulation uses, so that it builds without OpenGL's headers. */
#ifndef GLISK_OPENGL_H
#define GLISK_OPENGL_H

#include "glisk_device.h"

#ifdef _WIN32
#define GLISK_GL_CALL __stdcall
#else
#define GLISK_GL_CALL
#endif

enum {
    GL_VENDOR = 0x1F00, GL_RENDERER = 0x1F01, GL_VERSION = 0x1F02, GL_EXTENSIONS = 0x1F03,
    GL_MAJOR_VERSION = 0x821B, GL_MINOR_VERSION = 0x821C, GL_NUM_EXTENSIONS = 0x821D,
    GL_OUT_OF_MEMORY = 0x505, GL_CONTEXT_LOST = 0x507,
    GL_COMPUTE_SHADER = 0x91B9, GL_COMPILE_STATUS = 0x8B81, GL_LINK_STATUS = 0x8B82, GL_CURRENT_PROGRAM = 0x8B8D,
    GL_SHADER_STORAGE_BUFFER = 0x90D2, GL_SHADER_STORAGE_BUFFER_BINDING = 0x90D3,
    GL_SHADER_STORAGE_BUFFER_START = 0x90D4, GL_SHADER_STORAGE_BUFFER_SIZE = 0x90D5,
    GL_MAX_SHADER_STORAGE_BLOCK_SIZE = 0x90DE,
    GL_BUFFER_UPDATE_BARRIER_BIT = 0x200, GL_SHADER_STORAGE_BARRIER_BIT = 0x2000,
    GL_MAP_READ_BIT = 0x1, GL_MAP_PERSISTENT_BIT = 0x40, GL_MAP_COHERENT_BIT = 0x80,
    GL_DYNAMIC_STORAGE_BIT = 0x100, GL_CLIENT_STORAGE_BIT = 0x200,
    GL_UNSIGNED_INT = 0x1405, GL_R32UI = 0x8236, GL_RG32UI = 0x823C, GL_RED_INTEGER = 0x8D94, GL_RG_INTEGER = 0x8228,
    GL_SYNC_GPU_COMMANDS_COMPLETE = 0x9117, GL_TIMEOUT_EXPIRED = 0x911B,
    GL_DEVICE_UUID_EXT = 0x9597, GL_HANDLE_TYPE_OPAQUE_FD_EXT = 0x9586
};
#define GL_ALL_BARRIER_BITS 0xFFFFFFFFu

#define GLISK_GL_REQUIRED(F) \
    F(unsigned, GetError, (void)) \
    F(const char *, GetString, (unsigned name)) \
    F(const char *, GetStringi, (unsigned name, unsigned index)) \
    F(void, GetInteger64v, (unsigned name, int64_t *value)) \
    F(void, GetInteger64i_v, (unsigned name, unsigned index, int64_t *value)) \
    F(void, Flush, (void)) \
    F(void, MemoryBarrier, (unsigned bits)) \
    F(void *, FenceSync, (unsigned condition, unsigned flags)) \
    F(unsigned, ClientWaitSync, (void *fence, unsigned flags, uint64_t timeout)) \
    F(void, DeleteSync, (void *fence)) \
    F(void, CreateBuffers, (int count, unsigned *buffers)) \
    F(void, DeleteBuffers, (int count, const unsigned *buffers)) \
    F(void, NamedBufferStorage, (unsigned buffer, size_t size, const void *data, unsigned flags)) \
    F(void, NamedBufferSubData, (unsigned buffer, size_t offset, size_t size, const void *data)) \
    F(void *, MapNamedBufferRange, (unsigned buffer, size_t offset, size_t size, unsigned access)) \
    F(void, CopyNamedBufferSubData, (unsigned from, unsigned to, size_t from_offset, size_t offset, size_t size)) \
    F(void, ClearNamedBufferSubData, \
      (unsigned buffer, unsigned stored, size_t offset, size_t size, unsigned format, unsigned type, const void *data)) \
    F(void, BindBuffer, (unsigned target, unsigned buffer)) \
    F(void, BindBufferBase, (unsigned target, unsigned slot, unsigned buffer)) \
    F(void, BindBufferRange, (unsigned target, unsigned slot, unsigned buffer, size_t offset, size_t size)) \
    F(unsigned, CreateShader, (unsigned stage)) \
    F(void, ShaderSource, (unsigned shader, int count, const char *const *lines, const int *lengths)) \
    F(void, CompileShader, (unsigned shader)) \
    F(void, GetShaderiv, (unsigned shader, unsigned name, int *value)) \
    F(void, GetShaderInfoLog, (unsigned shader, int room, int *length, char *log)) \
    F(void, DeleteShader, (unsigned shader)) \
    F(unsigned, CreateProgram, (void)) \
    F(void, AttachShader, (unsigned program, unsigned shader)) \
    F(void, LinkProgram, (unsigned program)) \
    F(void, GetProgramiv, (unsigned program, unsigned name, int *value)) \
    F(void, GetProgramInfoLog, (unsigned program, int room, int *length, char *log)) \
    F(unsigned char, IsProgram, (unsigned program)) \
    F(void, UseProgram, (unsigned program)) \
    F(void, DeleteProgram, (unsigned program)) \
    F(int, GetUniformLocation, (unsigned program, const char *name)) \
    F(void, Uniform1i, (int location, int32_t value)) \
    F(void, Uniform1ui, (int location, uint32_t value)) \
    F(void, Uniform1f, (int location, float value)) \
    F(void, Uniform1d, (int location, double value)) \
    F(void, DispatchCompute, (unsigned x, unsigned y, unsigned z))

/* A loader may give an address for anything, so only an extension's name says whether these work. */
#define GLISK_GL_OPTIONAL(F) \
    F(void, Uniform1i64ARB, (int location, int64_t value)) \
    F(void, Uniform1ui64ARB, (int location, uint64_t value)) \
    F(void, GetUnsignedBytei_vEXT, (unsigned name, unsigned index, unsigned char *value)) \
    F(void, CreateMemoryObjectsEXT, (int count, unsigned *memories)) \
    F(void, DeleteMemoryObjectsEXT, (int count, const unsigned *memories)) \
    F(void, ImportMemoryFdEXT, (unsigned memory, uint64_t size, unsigned kind, int descriptor)) \
    F(void, NamedBufferStorageMemEXT, (unsigned buffer, size_t size, unsigned memory, uint64_t offset))

typedef struct GliskGL {
#define GLISK_GL_MEMBER(result, name, parameters) result(GLISK_GL_CALL *name) parameters;
    GLISK_GL_REQUIRED(GLISK_GL_MEMBER)
    GLISK_GL_OPTIONAL(GLISK_GL_MEMBER)
#undef GLISK_GL_MEMBER
} GliskGL;

/* glisk_nvidia.c. Either gives nothing where it cannot help. Release the first with `free`. */
typedef struct GliskNvidia GliskNvidia;
GliskNvidia *glisk_nvidia_open(const GliskGL *gl);
unsigned glisk_nvidia_new_buffer(GliskNvidia *nvidia, const GliskGL *gl, size_t size);

#endif
