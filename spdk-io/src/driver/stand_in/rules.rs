//! Shows that the stand-in notices when a rule is broken.

#![allow(unsafe_code)]

use std::ffi::CString;
use std::ptr;

use spdk_sys::READ;

use super::Drive;
use super::shim::*;
use crate::driver::environment::Environment;
use crate::driver::lock;
use crate::driver::tests::options;

#[test]
fn each_broken_rule_is_noticed() {
    Environment::start(&options(), true).unwrap();
    let drive = Drive::pcie();
    let id = CString::new(drive.target.transport_id()).unwrap();
    let broke = |rule: &str| assert_eq!(drive.take_broken_rules(), [rule]);
    let mut heap = [0_u8; 512];

    // SAFETY: the stand-in refuses each of these mistakes before it can do harm.
    unsafe {
        let controller = spdk_shim_attach(id.as_ptr(), ptr::null(), 1000);
        spdk_shim_attach(id.as_ptr(), ptr::null(), 1000);
        broke("one attachment at a time");

        let (pair, dma) = (
            spdk_shim_pair_open(controller, 2),
            spdk_shim_dma_alloc(1 << 16, 4096),
        );
        spdk_shim_submit(pair, 0, READ, 1, 0, 1, heap.as_mut_ptr().cast(), 512);
        broke("buffers are DMA memory");
        spdk_shim_submit(pair, 0, READ, 1, 0, 2, dma, 512);
        broke("a transfer is whole sectors");
        spdk_shim_submit(pair, 0, READ, 1, 0, 32, dma, 32 * 512);
        broke("a transfer is within the limit");

        assert_eq!(spdk_shim_submit(pair, 0, READ, 1, 0, 1, dma, 512), 0);
        spdk_shim_submit(pair, 0, READ, 1, 0, 1, dma, 512);
        broke("the slot is free");
        spdk_shim_submit(pair, 1, READ, 1, 0, 1, dma, 512);
        broke("memory in flight is not reused");
        let other_thread = lock(&handle(pair).state);
        spdk_shim_submit(pair, 1, READ, 1, 0, 1, dma, 512);
        drop(other_thread);
        broke("one thread at a time");

        spdk_shim_dma_free(dma);
        broke("memory in flight is not freed");
        spdk_shim_detach(controller);
        broke("pairs are closed before detaching");
        spdk_shim_pair_close(pair);
        broke("a busy pair closes only once halted");
        spdk_shim_tend(controller);
        broke("no use after closing");
    }
}
