/*
 * Preloaded in the guest. gloo wakes for every packet, and each wake-up costs the guest more wall time than twenty
 * packets do. On the sockets that a rank names, this asks the kernel to wake it only when the read can be completed.
 * Computation takes no virtual time, so the message is ready at the same instant either way.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stddef.h>
#include <sys/socket.h>

#define MAX_DESCRIPTORS 65536
/* Unread data narrows TCP's window. This is an eighth of the smallest socket buffer, and one of gloo's segments. */
#define LARGEST_BATCH (1 << 20)
/* gloo's headers, which arrive in one packet. */
#define SMALLEST_BATCH 256

/* The socket's SO_RCVLOWAT, or 0 if it is left alone. */
static int watermark[MAX_DESCRIPTORS];

int trainbed_batch_reads(int descriptor)
{
	if (descriptor < 0 || descriptor >= MAX_DESCRIPTORS)
		return -1;
	watermark[descriptor] = 1;
	return 0;
}

/* gloo reads until EAGAIN before it waits, so the watermark is never more than it is waiting for. */
ssize_t recv(int descriptor, void *buffer, size_t wanted, int flags)
{
	ssize_t got = recvfrom(descriptor, buffer, wanted, flags, NULL, NULL);

	if (got < 0 && errno == EAGAIN && descriptor < MAX_DESCRIPTORS && watermark[descriptor]) {
		int mark = wanted < SMALLEST_BATCH ? 1 : wanted < LARGEST_BATCH ? (int)wanted : LARGEST_BATCH;

		if (mark != watermark[descriptor] && !setsockopt(descriptor, SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof(mark)))
			watermark[descriptor] = mark;
		errno = EAGAIN;
	}
	return got;
}
