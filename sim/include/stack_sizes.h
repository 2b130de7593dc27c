// What assembly expects from poplar/StackSizeDefs.hpp. The sizes reach Program::stack_usage.
#ifndef TILEFEED_STACK_SIZES_H
#define TILEFEED_STACK_SIZES_H

#define FUNCTION_IS_WORKER "ax"

.macro DEF_STACK_USAGE stack_bytes, function_or_section
  .stack_usage \stack_bytes, \function_or_section
.endm

.macro DEF_STACK_SIZE_OWN stack_bytes, function_or_section
  .stack_usage \stack_bytes, \function_or_section
.endm

#endif
