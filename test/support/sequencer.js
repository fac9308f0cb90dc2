import Sequencer from '@jest/test-sequencer';

/** These suites take long although their files are short, so jest would start them last. */
const SLOW = /admin\/page|stores\/(contract|processes)|brokers\/|connection\/idle|memory\/heap/;

/** Starts the slow suites first, so that no worker is left with one while the others idle. */
export default class SlowFirst extends Sequencer {
  sort(suites) {
    const isSlow = ({ path }) => SLOW.test(path);
    const sorted = super.sort(suites);
    return [...sorted.filter(isSlow), ...sorted.filter((suite) => !isSlow(suite))];
  }
}
