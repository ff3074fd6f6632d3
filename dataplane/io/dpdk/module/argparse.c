/*
 * From DPDK 25.11, the EAL has its parser end the process on a bad argument. The EAL that this
 * module loads finds the function here first, and so gets an error back.
 */
#include <rte_version.h>

#if RTE_VERSION >= RTE_VERSION_NUM(25, 11, 0, 0)
#include <dlfcn.h>
#include <errno.h>
#include <rte_argparse.h>
#include <stdlib.h>
#include <string.h>

typedef int parse_function(const struct rte_argparse *parser, int count, char **words);

__attribute__((visibility("default"))) int rte_argparse_parse(const struct rte_argparse *parser,
                                                              int count, char **words)
{
    parse_function *parse = (parse_function *)dlsym(RTLD_NEXT, "rte_argparse_parse");
    struct rte_argparse *copy;
    size_t options = 0;
    size_t bytes;
    int result;

    if (!parse)
        return -ENOSYS;
    while (parser->args[options].name_long)
        options++;
    bytes = sizeof(*parser) + (options + 1) * sizeof(parser->args[0]);
    copy = malloc(bytes);
    if (!copy)
        return -ENOMEM;
    memcpy(copy, parser, bytes);
    copy->exit_on_error = false;
    result = parse(copy, count, words);
    free(copy);
    return result;
}
#endif
