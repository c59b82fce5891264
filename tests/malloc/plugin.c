/* A library whose thread-local storage the loader has to allocate, on each thread's first use. */
char *plugin_storage(void);

static _Thread_local char storage[3000];

char *plugin_storage(void)
{
    return storage;
}
