/*
 * SPDK's option structures change between releases, so none crosses into Rust:
 * these functions take scalars and opaque pointers. src/lib.rs has each one's
 * contract.
 */

#define _GNU_SOURCE

#include <spdk/env.h>
#include <spdk/log.h>
#include <spdk/nvme.h>
#include <spdk/string.h>
#include <spdk/util.h>
#include <spdk/uuid.h>
#include <spdk/version.h>

#define IDENTITY_BYTES 44

#define PCI_COMMAND 4
#define PCI_COMMAND_BUS_MASTER 4
#define PCI_ABSENT 0xffff

/* Well within an admin queue's 32 entries, some of which wait for events. */
#define PINGS_MAX 8

/* SPDK gives a target 10 s to greet it, and then cleans up after itself. */
#define ATTACH_PATIENCE_MIN_MS 15000

struct spdk_shim_controller {
	struct spdk_nvme_ctrlr_opts options;
	struct spdk_nvme_ctrlr *nvme;
	bool pcie;
	uint32_t timeout_ms;
	unsigned pings;
	bool timed_out;
	bool halted;
	int halt_result;
};

struct spdk_shim_pair;

struct slot {
	struct spdk_shim_pair *pair;
	uint32_t result; /* Entry N of the list of results, not the result of slot N. */
};

struct spdk_shim_pair {
	struct spdk_nvme_ctrlr *nvme;
	struct spdk_nvme_qpair *qpair;
	uint32_t finished;
	struct slot slots[];
};

/* Living in someone else's process */

static struct sigaction host_sigbus, spdk_sigbus;

/*
 * Merely linking SPDK installs a SIGBUS handler, for drives that are pulled out.
 * It retries every other bus error for ever, so it is put aside until PCIe is
 * wanted.
 */
__attribute__((constructor(101))) static void before_spdk_loads(void)
{
	sigaction(SIGBUS, NULL, &host_sigbus);
}

__attribute__((constructor)) static void after_spdk_loads(void)
{
	sigaction(SIGBUS, &host_sigbus, &spdk_sigbus);
}

/*
 * SPDK calls rte_eal_cleanup at exit. That unmaps DMA memory under threads that
 * are still running, and in a forked child frees from the heap that it shares
 * with its parent. The kernel reclaims it all anyway.
 */
int __wrap_rte_eal_cleanup(void)
{
	return 0;
}

/*
 * A program that the host spawns would inherit SPDK's sockets, its memory and its
 * hold on a drive, and keep them after the host has let go.
 */
int __real_socket(int domain, int type, int protocol);
int __real_memfd_create(const char *name, unsigned flags);

int __wrap_socket(int domain, int type, int protocol)
{
	return __real_socket(domain, type | SOCK_CLOEXEC, protocol);
}

int __wrap_memfd_create(const char *name, unsigned flags)
{
	return __real_memfd_create(name, flags | MFD_CLOEXEC);
}

int __wrap_open(const char *path, int flags, ...)
{
	mode_t mode = 0;
	va_list rest;

	if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {
		va_start(rest, flags);
		mode = va_arg(rest, mode_t);
		va_end(rest);
	}
	return openat(AT_FDCWD, path, flags | O_LARGEFILE | O_CLOEXEC, mode);
}

int __wrap_open64(const char *path, int flags, ...) __attribute__((alias("__wrap_open")));

static _Thread_local char complaint[256];

/* The first error is the cause; those after it are its consequences. */
static void keep_first_error(int level, const char *file, const int line, const char *function,
			     const char *format, va_list arguments)
{
	(void)file, (void)line, (void)function;
	if (level == SPDK_LOG_ERROR && complaint[0] == '\0') {
		vsnprintf(complaint, sizeof(complaint), format, arguments);
	}
}

const char *spdk_shim_complaint(void)
{
	return complaint;
}

const char *spdk_shim_version(void)
{
	return SPDK_VERSION_STRING;
}

int spdk_shim_start(bool pcie, int memory_mib)
{
	struct spdk_env_opts options = {0};
	char lcores[32];
	int cpu = sched_getcpu();

#if SPDK_VERSION_MAJOR * 100 + SPDK_VERSION_MINOR >= 2409
	options.opts_size = sizeof(options);
#endif
	spdk_env_opts_init(&options);
	options.name = "tilefeed";
	options.env_context = "--log-level=lib.eal:error";

	/* The default, CPU 0, may be outside this process's set. */
	snprintf(lcores, sizeof(lcores), "0@%d", cpu < 0 ? 0 : cpu);
	options.core_mask = NULL;
	options.lcore_map = lcores;

	if (pcie) {
		sigaction(SIGBUS, &spdk_sigbus, NULL);
	} else {
		/* With no_huge, setting iova_mode too would make DPDK end the process. */
		options.no_pci = true;
		options.no_huge = true;
		options.mem_size = memory_mib;
	}
	complaint[0] = '\0';
	spdk_log_open(keep_first_error);
	return spdk_env_init(&options);
}

void *spdk_shim_dma_alloc(size_t bytes, size_t alignment)
{
	return spdk_dma_zmalloc(bytes, alignment, NULL);
}

void spdk_shim_dma_free(void *memory)
{
	spdk_dma_free(memory);
}

/* Controllers */

static uint64_t now_ms(void)
{
	return spdk_get_ticks() / (spdk_get_ticks_hz() / 1000);
}

/*
 * SPDK completes a failed controller's commands without telling the drive, which
 * could go on writing to their memory. So the drive is taken off the bus, and
 * reset so that it forgets them before it is let back on.
 */
static int stop_dma(struct spdk_nvme_ctrlr *nvme)
{
	struct spdk_pci_device *device = spdk_nvme_ctrlr_get_pci_device(nvme);
	volatile struct spdk_nvme_registers *registers = spdk_nvme_ctrlr_get_registers(nvme);
	union spdk_nvme_cc_register configuration;
	uint16_t command;

	if (device == NULL || spdk_pci_device_cfg_read16(device, &command, PCI_COMMAND) != 0) {
		return -EIO;
	}
	if (command == PCI_ABSENT || spdk_pci_device_is_removed(device)) {
		return 0;
	}
	configuration.raw = registers->cc.raw;
	configuration.bits.en = 0;
	registers->cc.raw = configuration.raw;

	/* The reply to the read cannot overtake writes that the drive has already sent. */
	if (spdk_pci_device_cfg_write16(device, command & ~PCI_COMMAND_BUS_MASTER, PCI_COMMAND) != 0 ||
	    spdk_pci_device_cfg_read16(device, &command, PCI_COMMAND) != 0) {
		return -EIO;
	}
	return command == PCI_ABSENT || !(command & PCI_COMMAND_BUS_MASTER) ? 0 : -EIO;
}

int spdk_shim_halt(struct spdk_shim_controller *controller)
{
	if (!controller->halted) {
		controller->halted = true;
		controller->halt_result = controller->pcie ? stop_dma(controller->nvme) : 0;
		spdk_nvme_ctrlr_fail(controller->nvme);
	}
	return controller->halt_result;
}

/* SPDK waits for some admin commands with no limit, and only a failure ends the wait. */
static void on_timeout(void *context, struct spdk_nvme_ctrlr *nvme, struct spdk_nvme_qpair *qpair,
		       uint16_t command)
{
	struct spdk_shim_controller *controller = context;

	(void)nvme, (void)command;
	if (qpair == NULL) {
		controller->timed_out = true;
		spdk_shim_halt(controller);
	}
}

static void on_attach(void *options, const struct spdk_nvme_transport_id *id,
		      struct spdk_nvme_ctrlr *nvme, const struct spdk_nvme_ctrlr_opts *granted)
{
	(void)id, (void)granted;
	/* The options are the first member. */
	((struct spdk_shim_controller *)options)->nvme = nvme;
}

static void choose_options(struct spdk_nvme_ctrlr_opts *options, const char *host_nqn,
			   uint32_t timeout_ms)
{
	spdk_nvme_ctrlr_get_default_ctrlr_opts(options, sizeof(*options));
	if (host_nqn != NULL) {
		snprintf(options->hostnqn, sizeof(options->hostnqn), "%s", host_nqn);
	}
	options->io_queue_size = 1024;
	options->disable_error_logging = true;
	options->disable_read_ana_log_page = true;
	options->admin_timeout_ms = timeout_ms;
	options->fabrics_connect_timeout_us = timeout_ms * UINT64_C(1000);
	/* A power of two of milliseconds. It also limits SPDK's blocking connect(). */
	options->transport_ack_timeout = 32 - __builtin_clz(timeout_ms | 512);
}

struct spdk_shim_controller *spdk_shim_attach(const char *transport_id, const char *host_nqn,
					      uint32_t timeout_ms)
{
	struct spdk_nvme_transport_id id = {0};
	struct spdk_shim_controller *controller = calloc(1, sizeof(*controller));
	struct spdk_nvme_probe_ctx *probe;
	uint64_t deadline = now_ms() + spdk_max(timeout_ms, ATTACH_PATIENCE_MIN_MS);

	complaint[0] = '\0';
	if (controller == NULL || spdk_nvme_transport_id_parse(&id, transport_id) != 0) {
		free(controller);
		return NULL;
	}
	controller->pcie = id.trtype == SPDK_NVME_TRANSPORT_PCIE;
	controller->timeout_ms = timeout_ms;
	choose_options(&controller->options, host_nqn, timeout_ms);

	probe = spdk_nvme_connect_async(&id, &controller->options, on_attach);
	while (probe != NULL && spdk_nvme_probe_poll_async(probe) == -EAGAIN) {
		if (!controller->pcie && now_ms() > deadline) {
			/*
			 * Some steps have no limit and a probe cannot be cancelled, so it is
			 * leaked. Nothing will poll it again.
			 */
			snprintf(complaint, sizeof(complaint), "the target stopped answering");
			break;
		}
		usleep(100);
	}
	if (controller->nvme == NULL) {
		free(controller);
		return NULL;
	}
	spdk_nvme_ctrlr_register_timeout_callback(controller->nvme, timeout_ms * UINT64_C(1000),
						  timeout_ms * UINT64_C(1000), on_timeout, controller);
	return controller;
}

void spdk_shim_detach(struct spdk_shim_controller *controller)
{
	struct spdk_nvme_detach_ctx *detach = NULL;
	uint64_t deadline = now_ms() + controller->timeout_ms;

	if (spdk_nvme_detach_async(controller->nvme, &detach) != 0) {
		return; /* Still attached, so its callbacks may yet need `controller`. */
	}
	while (detach != NULL && spdk_nvme_detach_poll_async(detach) == -EAGAIN) {
		/* Over PCIe the wait has its own limit, and the drive may need all of it. */
		if (!controller->pcie && now_ms() > deadline) {
			spdk_shim_halt(controller);
		}
		usleep(100);
	}
	free(controller);
}

static void on_ping(void *context, const struct spdk_nvme_cpl *completion)
{
	(void)completion;
	((struct spdk_shim_controller *)context)->pings--;
}

int spdk_shim_tend(struct spdk_shim_controller *controller)
{
	struct spdk_nvme_cmd ping = {.opc = SPDK_NVME_OPC_KEEP_ALIVE};
	int result;

	/*
	 * With commands in flight, SPDK notices a closed socket only when a send fails,
	 * and its own keep-alives are seconds apart.
	 */
	if (!controller->pcie && controller->pings < PINGS_MAX) {
		controller->pings++;
		if (spdk_nvme_ctrlr_cmd_admin_raw(controller->nvme, &ping, NULL, 0, on_ping,
						  controller) != 0) {
			controller->pings--;
		}
	}
	result = spdk_nvme_ctrlr_process_admin_completions(controller->nvme);
	if (controller->timed_out) {
		return -ETIMEDOUT;
	}
	/* A drive that has been pulled out reads as all ones, and so as fatal too. */
	if (result < 0 || spdk_nvme_ctrlr_is_failed(controller->nvme) ||
	    (controller->pcie && spdk_nvme_ctrlr_get_regs_csts(controller->nvme).bits.cfs)) {
		return -ENXIO;
	}
	return 0;
}

/* Namespaces */

uint32_t spdk_shim_next_namespace(struct spdk_shim_controller *controller, uint32_t after)
{
	return after == 0 ? spdk_nvme_ctrlr_get_first_active_ns(controller->nvme)
			  : spdk_nvme_ctrlr_get_next_active_ns(controller->nvme, after);
}

int spdk_shim_namespace(struct spdk_shim_controller *controller, uint32_t id, uint64_t *sectors,
			uint32_t *sector_bytes, uint32_t *metadata_bytes, uint32_t *transfer_bytes,
			uint8_t identity[IDENTITY_BYTES])
{
	struct spdk_nvme_ns *ns;
	const struct spdk_nvme_ns_data *data;
	const struct spdk_uuid *uuid;

	if (!spdk_nvme_ctrlr_is_active_ns(controller->nvme, id) ||
	    (ns = spdk_nvme_ctrlr_get_ns(controller->nvme, id)) == NULL ||
	    !spdk_nvme_ns_is_active(ns)) {
		return -ENOENT;
	}
	if (spdk_nvme_ns_get_csi(ns) != SPDK_NVME_CSI_NVM) {
		return -ENOTSUP;
	}
	*sectors = spdk_nvme_ns_get_num_sectors(ns);
	*sector_bytes = spdk_nvme_ns_get_sector_size(ns);
	*metadata_bytes = spdk_nvme_ns_get_md_size(ns);
	*transfer_bytes = spdk_nvme_ns_get_max_io_xfer_size(ns);

	data = spdk_nvme_ns_get_data(ns);
	uuid = spdk_nvme_ns_get_uuid(ns);
	memset(identity, 0, IDENTITY_BYTES);
	memcpy(identity, spdk_nvme_ctrlr_get_data(controller->nvme)->sn, 20);
	/* A target that is given a UUID may still make up a new NGUID each time it starts. */
	if (uuid != NULL && !spdk_mem_all_zero(uuid, 16)) {
		memcpy(identity + 20, uuid, 16);
	} else {
		memcpy(identity + 20, data->nguid, 16);
		memcpy(identity + 36, &data->eui64, 8);
	}
	return 0;
}

/* Queue pairs */

struct spdk_shim_pair *spdk_shim_pair_open(struct spdk_shim_controller *controller, uint16_t slots)
{
	struct spdk_nvme_io_qpair_opts options;
	struct spdk_shim_pair *pair = calloc(1, sizeof(*pair) + slots * sizeof(struct slot));

	complaint[0] = '\0';
	if (pair == NULL) {
		return NULL;
	}
	spdk_nvme_ctrlr_get_default_io_qpair_opts(controller->nvme, &options, sizeof(options));
	/* The PCIe transport keeps a quarter of the entries empty. */
	options.io_queue_size = spdk_min(options.io_queue_size, 2u * slots + 8);
	options.io_queue_requests = 2u * slots + 8;
	/* One doorbell for each poll, and not for each command. */
	options.delay_cmd_submit = true;

	pair->nvme = controller->nvme;
	pair->qpair = spdk_nvme_ctrlr_alloc_io_qpair(pair->nvme, &options, sizeof(options));
	if (pair->qpair == NULL) {
		free(pair);
		return NULL;
	}
	for (uint16_t slot = 0; slot < slots; slot++) {
		pair->slots[slot].pair = pair;
	}
	return pair;
}

void spdk_shim_pair_close(struct spdk_shim_pair *pair)
{
	spdk_nvme_ctrlr_free_io_qpair(pair->qpair);
	free(pair);
}

static void on_completion(void *context, const struct spdk_nvme_cpl *completion)
{
	struct slot *slot = context;
	struct spdk_shim_pair *pair = slot->pair;
	uint32_t status = completion->status.sct << 8 | completion->status.sc;

	pair->slots[pair->finished++].result = status << 16 | (uint32_t)(slot - pair->slots);
}

/*
 * Raw commands leave alone SPDK's record of the namespace, which polling the admin
 * queue rewrites from another thread when the namespace changes.
 */
int spdk_shim_submit(struct spdk_shim_pair *pair, uint16_t slot, uint8_t opcode, uint32_t id,
		     uint64_t first_sector, uint32_t sectors, void *memory, uint32_t bytes)
{
	struct spdk_nvme_cmd command = {.opc = opcode, .nsid = id};

	if (opcode != SPDK_NVME_OPC_FLUSH) {
		command.cdw10 = (uint32_t)first_sector;
		command.cdw11 = (uint32_t)(first_sector >> 32);
		command.cdw12 = sectors - 1;
	}
	return spdk_nvme_ctrlr_cmd_io_raw(pair->nvme, pair->qpair, &command, memory, bytes,
					  on_completion, &pair->slots[slot]);
}

int spdk_shim_poll(struct spdk_shim_pair *pair, uint32_t *results, uint32_t *count)
{
	int result = spdk_nvme_qpair_process_completions(pair->qpair, 0);

	for (uint32_t i = 0; i < pair->finished; i++) {
		results[i] = pair->slots[i].result;
	}
	*count = pair->finished;
	pair->finished = 0;
	return result < 0 ? result : 0;
}
