/* The fast path of CuPy's allocator. It handles a stream that the calling thread has used before
 * and that is not capturing, and passes every other case to mtpool/cupy.py. Callers hold the
 * GIL. */
#include "adapters/python/limits.h"
#include "adapters/python/stable_abi.h"

#include <stdlib.h>

enum {
    UNIT = 512 /* as in CuPy's pool */
};

/* The record of an allocation. The array's memory object owns it through a capsule. */
struct block {
    mtpool *pool;
    void *address;
    size_t size;
    struct mtp_array_account *account;
};

static struct {
    PyObject *unowned_memory;
    PyObject *memory_pointer;
    PyObject *get_current_stream;
    PyObject *thread_state; /* its `streams` maps a handle and device to an attachment */
    PyObject *allocate_slowly;
    PyObject *name_ptr;
    PyObject *name_streams;
    PyObject *zero;
} python;

/* ---- Blocks ---- */

static void free_block(struct block *block)
{
    mtpool_free(block->pool, block->address);
    atomic_fetch_sub(&block->account->used, block->size);
    free(block);
}

static void destroy_owner(PyObject *capsule)
{
    free_block(PyCapsule_GetPointer(capsule, NULL));
}

/* Allocates a block and counts it. Returns NULL if CuPy's limit or the pool refuses. */
static struct block *take_block(mtpool *pool, mtpool_stream *stream, int device, size_t asked)
{
    struct mtp_array_account *account = mtp_python_array_account(device);
    size_t size = (asked + UNIT - 1) / UNIT * UNIT;
    struct block *block = size >= asked ? malloc(sizeof *block) : NULL;
    if (!block)
        return NULL;
    *block = (struct block){pool, NULL, size, account};
    size_t limit = atomic_load(&account->limit);
    size_t used = atomic_fetch_add(&account->used, size);
    if (!limit || (size <= limit && used <= limit - size)) {
        /* Release the GIL: the pool may wait for the device, whose callbacks may need the GIL. */
        void *state = PyEval_SaveThread();
        mtp_python_make_room_for_arrays(device);
        block->address = mtpool_alloc_async(stream, size);
        PyEval_RestoreThread(state);
    }
    if (block->address)
        return block;
    free_block(block);
    return NULL;
}

/* Wraps a block in a MemoryPointer, which then owns it. A failure frees the block. */
static PyObject *wrap(struct block *block, int device)
{
    PyObject *owner = PyCapsule_New(block, NULL, destroy_owner);
    if (!owner) {
        free_block(block);
        return NULL;
    }
    PyObject *address = PyLong_FromSize_t((size_t)block->address);
    PyObject *size = PyLong_FromSize_t(block->size);
    PyObject *number = PyLong_FromSize_t((size_t)device);
    PyObject *memory = address && size && number
                           ? PyObject_CallFunctionObjArgs(python.unowned_memory, address, size,
                                                          owner, number, NULL)
                           : NULL;
    PyObject *pointer =
        memory ? PyObject_CallFunctionObjArgs(python.memory_pointer, memory, python.zero, NULL)
               : NULL;
    PyObject *const temporaries[] = {owner, address, size, number, memory};
    for (size_t i = 0; i < sizeof temporaries / sizeof(PyObject *); i++)
        Py_DecRef(temporaries[i]);
    return pointer;
}

/* ---- The allocator ---- */

/* The layout must match _Attachment in mtpool/cupy.py. */
struct attachment {
    mtpool *pool;
    mtpool_stream *stream;
    void *native;
};

/* Returns an attribute of `object`, which may be NULL, and consumes the reference to `object`. */
static PyObject *attribute_of(PyObject *object, PyObject *name)
{
    PyObject *value = object ? PyObject_GetAttr(object, name) : NULL;
    Py_DecRef(object);
    return value;
}

/* Converts `number`, which may be NULL, and consumes its reference. Returns SIZE_MAX on failure. */
static size_t value_of(PyObject *number)
{
    size_t value = number ? PyLong_AsSize_t(number) : SIZE_MAX;
    Py_DecRef(number);
    return value;
}

/* Returns the current stream's attachment, or NULL if the slow path must handle the request. */
static const struct attachment *find_attachment(int device)
{
    size_t handle =
        value_of(attribute_of(PyObject_CallNoArgs(python.get_current_stream), python.name_ptr));
    if (handle == SIZE_MAX)
        return NULL;
    PyObject *streams = PyObject_GetAttr(python.thread_state, python.name_streams);
    PyObject *key =
        streams ? PyLong_FromSize_t(handle * MTP_PYTHON_MOST_DEVICES + (size_t)device) : NULL;
    PyObject *found = key ? PyDict_GetItem(streams, key) : NULL;
    const struct attachment *attachment = found ? (void *)PyLong_AsSize_t(found) : NULL;
    Py_DecRef(key);
    Py_DecRef(streams);
    return attachment && !mtp_python_capture_id(attachment->native) ? attachment : NULL;
}

static PyObject *allocate(PyObject *unused, PyObject *asked)
{
    (void)unused;
    size_t size = PyLong_AsSize_t(asked);
    int device = size && size != SIZE_MAX ? mtp_python_current_device() : -1;
    const struct attachment *known =
        device >= 0 && device < MTP_PYTHON_MOST_DEVICES ? find_attachment(device) : NULL;
    struct block *block = known ? take_block(known->pool, known->stream, device, size) : NULL;
    if (block)
        return wrap(block, device);
    PyErr_Clear(); /* the slow path will hit the same failure and report it */
    return PyObject_CallFunctionObjArgs(python.allocate_slowly, asked, NULL);
}

/* ---- For mtpool/cupy.py ---- */

static PyObject *kept(PyObject *object)
{
    Py_IncRef(object);
    return object;
}

/* Returns the callable to pass to cupy.cuda.set_allocator(). */
PyObject *mtp_cupy_allocator(PyObject *unowned_memory, PyObject *memory_pointer,
                             PyObject *get_current_stream, PyObject *thread_state,
                             PyObject *allocate_slowly)
{
    static PyMethodDef method = {"malloc", allocate, METH_O, NULL};
    python.unowned_memory = kept(unowned_memory);
    python.memory_pointer = kept(memory_pointer);
    python.get_current_stream = kept(get_current_stream);
    python.thread_state = kept(thread_state);
    python.allocate_slowly = kept(allocate_slowly);
    if (!(python.name_ptr = PyUnicode_InternFromString("ptr")) ||
        !(python.name_streams = PyUnicode_InternFromString("streams")) ||
        !(python.zero = PyLong_FromSize_t(0)))
        return NULL;
    return PyCFunction_NewEx(&method, NULL, NULL);
}

/* Returns a MemoryPointer, or the integer 0 if CuPy's limit or the pool refuses. */
PyObject *mtp_cupy_try_allocate(mtpool *pool, mtpool_stream *stream, int device, size_t size)
{
    struct block *block = take_block(pool, stream, device, size);
    return block ? wrap(block, device) : kept(python.zero);
}
