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

#define TSTACC_P0 0
#define TSTACC_P1 1
#define TISTACC_P0 0
#define TISTACC_P1 1

// The simulator's own encoding: 1, the number of engines, and the phase or the set of weights.
#define TAMP_F16V4_E1_P0 0x110
#define TAMP_F16V4_E1_P1 0x111
#define TAMP_F16V4_E1_P2 0x112
#define TAMP_F16V4_E1_P3 0x113
#define TAMP_F32_E1_P0 0x110
#define TAMP_F32_E1_P1 0x111
#define TAMP_F32_E1_P2 0x112
#define TAMP_F32_E1_P3 0x113
#define TAMP_F32_E1_P4 0x114
#define TAMP_F32_E1_P5 0x115
#define TAMP_F32_E1_P6 0x116
#define TAMP_F32_E1_P7 0x117
#define TAMP_F16V4_E2_P0 0x120
#define TAMP_F16V4_E2_P1 0x121
#define TAMP_F16V4_E2_P2 0x122
#define TAMP_F16V4_E2_P3 0x123
#define TAMP_F32_E2_P0 0x120
#define TAMP_F32_E2_P1 0x121
#define TAMP_F32_E2_P2 0x122
#define TAMP_F32_E2_P3 0x123
#define TAMP_F32_E2_P4 0x124
#define TAMP_F32_E2_P5 0x125
#define TAMP_F32_E2_P6 0x126
#define TAMP_F32_E2_P7 0x127
#define TAMP_F16V4_E4_P0 0x140
#define TAMP_F16V4_E4_P1 0x141
#define TAMP_F16V4_E4_P2 0x142
#define TAMP_F16V4_E4_P3 0x143
#define TAMP_F32_E4_P0 0x140
#define TAMP_F32_E4_P1 0x141
#define TAMP_F32_E4_P2 0x142
#define TAMP_F32_E4_P3 0x143
#define TAMP_F32_E4_P4 0x144
#define TAMP_F32_E4_P5 0x145
#define TAMP_F32_E4_P6 0x146
#define TAMP_F32_E4_P7 0x147
#define TSLIC_F16V4_1x3_W0 0x130
#define TSLIC_F16V4_1x3_W1 0x131
#define TSLIC_F16V4_1x3_W2 0x132
#define TSLIC_F16V4_1x3_W3 0x133
#define TSLIC_F16V4_1x4_W0 0x140
#define TSLIC_F16V4_1x4_W1 0x141
#define TSLIC_F16V4_1x4_W2 0x142
#define TSLIC_F16V4_1x4_W3 0x143

#endif
