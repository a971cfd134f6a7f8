/* The end of a chain of libraries that find one another through $ORIGIN. */
#ifndef VALUE
#define VALUE 20
#endif

int base_value(void)
{
    return VALUE;
}
