/* Shares SIGSEGV with the program, for the option `guard`.
 *
 * When the first guarded block is allocated, we install our own handler, with the signal mask and
 * flags that the program chose for its handler. Our handler reports faults in guarded blocks, and
 * passes every other fault to the program's handler.
 *
 * sigaction() and signal() are wrapped for two reasons. A handler that the program installs later
 * must be chained behind ours too. And the program must never see our handler as the previous one:
 * a JVM, for example, would pass a real crash on to it and write no crash report.
 *
 * Before the first guarded block, and for other signals, the wrappers only call libc. */
#ifndef MTP_PRELOAD_SIGNALS_H
#define MTP_PRELOAD_SIGNALS_H

/* Installs our handler if it is not installed yet. Call this before handing out a guarded block. */
void mtp_catch_guard_faults(void);

#endif
