// What assembly expects from poplar/AvailableVTypes.h: the compact layouts of vertex fields.
//
// SCALED_PTR32, SCALED_PTR64 and DELTAN are absent, since their 16 or 18 bits of address cannot
// reach all of a 624 KiB tile.
#define VECTOR_AVAIL_SHORT_SPAN 1
#define VECTOR_AVAIL_SCALED_PTR128 1
#define VECTORLIST_AVAIL_DELTANELEMENTS 1
