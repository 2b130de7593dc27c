// What assembly expects from poplar/TileConstants.hpp and arch/gc_tile_defines.h.
//
// A value under "assumed" has no public source. It agrees with the simulator, so code that uses the
// name behaves the same here whatever the real value is.
#ifndef TILEFEED_ARCHITECTURE_H
#define TILEFEED_ARCHITECTURE_H

#define CTXT_WORKERS 6
#define CTXT_TOTAL 7

#define TMEM_BASE_ADDR 0x4c000
#define TMEM_SIZE 0x9c000
#define TMEM_REGION0_BASE_ADDR 0x4c000
#define TMEM_REGION0_SIZE 0x34000
#define TMEM_REGION1_BASE_ADDR 0x80000
#define TMEM_REGION1_SIZE 0x68000
#define TMEM_ELEMSIZE 0x4000

#define CSR_W_WSR__INDEX 1
#define CSR_W_WSR__CTXTID_M1__SHIFT 0
#define CSR_W_WSR__CTXTID_M1__MASK 7
#define CSR_W_VERTEX_BASE__INDEX 2
#define CSR_W_WORKER_BASE__INDEX 3
#define CSR_W_REPEAT_COUNT__INDEX 4
#define CSR_W_REPEAT_COUNT__VALUE__MASK 0xffff
#define CSR_W_COUNT_L__INDEX 96
#define CSR_W_COUNT_U__INDEX 97
#define CSR_S_FP_ICTL__INDEX 32
#define CSR_S_FP_INFMT__INDEX 49
#define CSR_S_FP_ISCL__INDEX 51
#define CSR_S_CCCSLOAD__INDEX 80

#define TFPU_ROUND_EVEN 0
#define TFPU_ROUND_POSINF 1
#define TFPU_ROUND_NEGINF 2
#define TFPU_ROUND_ZERO 3
#define TFPU_ROUND_AWAY 4
#define TFPU_FP32_TRUE 0xffffffff
#define TFPU_FP32_FALSE 0
#define TFPU_FP16_TRUE 0xffff
#define TFPU_FP16_FALSE 0

#define CSR_W_FP_CTL__NANOO__SHIFT 20
#define CSR_W_FP_CTL__NANOO__MASK 1

// Assumed.

#define TEXCH_SYNCZONE_LOCAL 1
#define TMEM_BYTE_MAX_ADDRESS_WIDTH 21
#define TMEM_FULL_ADDRESS_MASK 0x1fffff

#define CSR_UPPER_MASK 0xff
#define CSR_S_SCOUNT_L__INDEX 96
#define CSR_S_SCOUNT_U__INDEX 97
#define CSR_W_FP_STS__INDEX 0x100
#define CSR_W_FP_CLR__INDEX 0x101
#define CSR_W_FP_CTL__INDEX 0x102

#define CSR_W_FP_CLR__ZAACC__SHIFT 3
#define CSR_W_FP_CLR__ZAACC__MASK 1
#define CSR_W_FP_CTL__INV__SHIFT 0
#define CSR_W_FP_CTL__INV__MASK 1
#define CSR_W_FP_CTL__DIV0__SHIFT 1
#define CSR_W_FP_CTL__DIV0__MASK 1
#define CSR_W_FP_CTL__OFLO__SHIFT 2
#define CSR_W_FP_CTL__OFLO__MASK 1
#define CSR_W_FP_STS__INV__SHIFT 0
#define CSR_W_FP_STS__INV__MASK 1
#define CSR_W_FP_STS__DIV0__SHIFT 1
#define CSR_W_FP_STS__DIV0__MASK 1
#define CSR_W_FP_STS__OFLO__SHIFT 2
#define CSR_W_FP_STS__OFLO__MASK 1
#define CSR_W_FP_CLR__INV__SHIFT 0
#define CSR_W_FP_CLR__INV__MASK 1
#define CSR_W_FP_CLR__DIV0__SHIFT 1
#define CSR_W_FP_CLR__DIV0__MASK 1
#define CSR_W_FP_CLR__OFLO__SHIFT 2
#define CSR_W_FP_CLR__OFLO__MASK 1
#define CSR_S_FP_ICTL__INV__SHIFT 0
#define CSR_S_FP_ICTL__INV__MASK 1
#define CSR_S_FP_ICTL__DIV0__SHIFT 1
#define CSR_S_FP_ICTL__DIV0__MASK 1
#define CSR_S_FP_ICTL__OFLO__SHIFT 2
#define CSR_S_FP_ICTL__OFLO__MASK 1
#define CSR_W_FP_CTL__ESR__SHIFT 19
#define CSR_W_FP_CTL__ESR__MASK 1
#define CSR_S_FP_ICTL__ESR__SHIFT 19
#define CSR_S_FP_ICTL__ESR__MASK 1
#define CSR_S_FP_ICTL__NANOO__SHIFT 20
#define CSR_S_FP_ICTL__NANOO__MASK 1

#endif
