/*
 * `verve-accept --agent` runs all of one host's programs, so that a host needs one login. When its
 * input ends, or a signal asks it to stop, it ends them and then runs the deferred ones: nothing is
 * left on the host however the other end goes.
 *
 *   To the agent                              From it
 *                                             {agent: AGENT_VERSION}, first
 *   {id, argv[], input?, ready?, deferred?}   {id, ready: true}, once `ready` is on standard error
 *   {id, signal}                              {id, status, output, errors}, last
 *   {id}, which starts a deferred program
 */
#ifndef VERVE_ACCEPT_AGENT_H
#define VERVE_ACCEPT_AGENT_H

#define AGENT_FLAG    "--agent"
#define AGENT_VERSION 1

/* The status of a program that is not there, as in the shell. */
#define STATUS_NOT_FOUND 127

/* Returns an exit status. */
int agent_main(void);

#endif
