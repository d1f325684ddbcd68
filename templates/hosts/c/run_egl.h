#ifndef RUN_EGL_H
#define RUN_EGL_H

#include "glisk.h"

/* Makes a context current on that EGL device, or on the first that works if it is -1. Gives its loader, or NULL. */
GliskLoader open_context(int device, const char **error);

#endif
