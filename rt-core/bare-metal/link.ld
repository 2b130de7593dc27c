/* qemu's virt board starts every core at the base of RAM, and loads the image with .bss zeroed. */
ENTRY(_start)

SECTIONS {
    . = 0x80000000;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    /* Code has its pages to itself, since qemu retranslates a page that is written to. */
    .rodata : ALIGN(4K) { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : ALIGN(4K) { *(.data .data.* .sdata .sdata.*) }
    .bss : { *(.bss .bss.* .sbss .sbss.*) }
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
