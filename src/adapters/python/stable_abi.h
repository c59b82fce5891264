/* The part of CPython's stable ABI that cupy.c uses. Declaring it here lets one build serve every
 * Python version without their headers. The interpreter provides the symbols. */
#ifndef MTP_PYTHON_STABLE_ABI_H
#define MTP_PYTHON_STABLE_ABI_H

#include <stddef.h>

typedef struct PyObject PyObject;

typedef struct PyMethodDef {
    const char *name;
    PyObject *(*call)(PyObject *self, PyObject *argument);
    int flags;
    const char *description;
} PyMethodDef;

enum {
    METH_O = 8 /* the method takes one argument */
};

void Py_IncRef(PyObject *object);
void Py_DecRef(PyObject *object); /* ignores NULL */
void PyErr_Clear(void);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *state);

PyObject *PyCFunction_NewEx(PyMethodDef *method, PyObject *self, PyObject *module);
PyObject *PyObject_CallNoArgs(PyObject *callable);
PyObject *PyObject_CallFunctionObjArgs(PyObject *callable, ...);
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
PyObject *PyDict_GetItem(PyObject *dict, PyObject *key); /* borrowed */
PyObject *PyUnicode_InternFromString(const char *text);

PyObject *PyLong_FromSize_t(size_t value);
size_t PyLong_AsSize_t(PyObject *number);

PyObject *PyCapsule_New(void *pointer, const char *name, void (*destroy)(PyObject *capsule));
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);

#endif
