/* Sharing SIGSEGV with the program, for the option `guard`.
 *
 * From the first guarded block on, the kernel calls our handler, with the mask and the flags that
 * the program chose for its own. Ours calls the program's for any fault that is not about a guarded
 * block. sigaction() and signal() are wrapped, so that a handler which is installed later goes
 * behind ours too, and so that the program never sees ours. A JVM, for one, would otherwise pass a
 * real crash to our handler and write no crash report.
 *
 * Until that first block, and for other signals, the wrappers only call libc. */
#ifndef MTP_PRELOAD_SIGNALS_H
#define MTP_PRELOAD_SIGNALS_H

/* Before each guarded block is handed out. */
void mtp_catch_guard_faults(void);

#endif
