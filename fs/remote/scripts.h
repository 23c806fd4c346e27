/* The .sh files of this directory, embedded at build time. */
#pragma once

extern const char remote_apply[];
extern const char remote_blob[];
extern const char remote_call[];
extern const char remote_delta[];
extern const char remote_exec[];
extern const char remote_exec_start[];
extern const char remote_find_bash[];
extern const char remote_flush[];
extern const char remote_helper[];
extern const char remote_hide_call[];
extern const char remote_holder[];
extern const char remote_lease[];
extern const char remote_ledger[];
extern const char remote_locks[];
extern const char remote_look[];
extern const char remote_mounts[];
extern const char remote_override[];
extern const char remote_read[];
extern const char remote_records[];
extern const char remote_scan[];
extern const char remote_serve[];
extern const char remote_session[];
extern const char remote_stage[];
extern const char remote_steps[];
extern const char remote_watch[];
